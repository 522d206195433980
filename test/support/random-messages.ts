import { encode } from '../../src/protocol/codec.ts';
import { type Field, isNullable, isPresent, type Layout } from '../../src/protocol/layout.ts';
import { Writer } from '../../src/protocol/writer.ts';
import type { SeededRandom } from './random.ts';

const TEXTS = [
  '',
  't',
  'orders',
  'consumer',
  'a "b" \\ /',
  '\u0000\u001b[2J\n\t\u007f\\u001f',
  'größe \u{1f600}\u2028',
];
const NUMBERS = {
  int8: [0, 1, 2, 3, -1, 127],
  int16: [0, 1, 2, -1, 32767, -32768],
  uint16: [0, 9092, 65535],
  int32: [0, 1, 2, -1, -2, 1000, 2 ** 31 - 1, -(2 ** 31)],
  int64: [0, 1, -1, -2, 1_700_000_000_000, 2 ** 53 - 1, Infinity, -Infinity],
  float64: [0, -0, 1, 0.5, 1048576, 12345678.9, 1e-4, -1e21, Number.NaN, Infinity],
};

function itemOf(random: SeededRandom, type: Field['type'], version: number): unknown {
  if (typeof type === 'object') {
    const present = Object.entries(type).filter(([, field]) => isPresent(field, version));
    const chosen = present.filter(([, field]) => field.tag === undefined || random.chance(0.6));
    return Object.fromEntries(chosen.map(([name, field]) => [name, valueFor(random, field, version)]));
  }
  if (type === 'bool') return random.chance(0.5);
  if (type === 'string') return random.pick(TEXTS);
  if (type === 'uuid') return (random.chance(0.2) ? Buffer.alloc(16) : random.bytes(16)).toString('base64url');
  return type === 'bytes' || type === 'records' ? random.bytes(random.below(6)) : random.pick(NUMBERS[type]);
}

function valueFor(random: SeededRandom, field: Field, version: number): unknown {
  if (isNullable(field, version) && random.chance(0.2)) return null;
  const next = () => itemOf(random, field.type, version);
  return field.array ? Array.from({ length: random.below(3) }, next) : next();
}

/** A well-formed message, full of the values at the edges. `given` replaces some of its fields. */
export function randomMessage(random: SeededRandom, layout: Layout, version: number, given = {}): Buffer {
  const writer = new Writer();
  encode(layout, version, { ...(itemOf(random, layout.fields, version) as object), ...given }, writer);
  return writer.toBuffer();
}

/** As a coordinator's keys and values are: after their type, or their version. */
export const afterInt16 = (lead: number, message: Buffer) => Buffer.concat([Buffer.from([lead >> 8, lead]), message]);

export const versionsOf = ({ maxVersion }: { maxVersion: number }) => [...Array(maxVersion + 1).keys()];
