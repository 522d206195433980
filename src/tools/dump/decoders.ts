// A message as the JSON that Kafka makes of it: the fields of its version, and a tagged one only if it is set.

import { KlammError } from '../../platform/errors.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { decode } from '../../protocol/codec.ts';
import * as layouts from '../../protocol/control-records.ts';
import { type Field, type Fields, isPresent, type Layout } from '../../protocol/layout.ts';
import { Reader } from '../../protocol/reader.ts';
import { Double, type Json, type JsonObject, type Shown } from './items.ts';
import { javaText, type Long, longAt } from './java.ts';
import { jsonText } from './output.ts';

type Struct = Record<string, unknown>;

export class ExactReader extends Reader {
  /** The decoders only pass the value on, so a bigint gets through them. */
  override int64(): number {
    return longAt(this.bytes, this.skip(8)) as number;
  }
}

export function readMessage(layout: Layout, version: number, reader: ExactReader): JsonObject {
  return structJson(layout.fields, version, decode(layout, version, reader) as Struct);
}

function structJson(fields: Fields, version: number, struct: Struct): JsonObject {
  const json: JsonObject = {};
  for (const [name, field] of Object.entries(fields)) {
    if (!isPresent(field, version) || (field.tag !== undefined && isDefault(field, struct[name]))) continue;
    json[name.replace(/^kraft/, 'kRaft')] = valueJson(field.type, version, struct[name]);
  }
  return json;
}

function valueJson(type: Field['type'], version: number, value: unknown): Json {
  if (value === null) return null;
  if (Array.isArray(value)) return value.map((element) => valueJson(type, version, element));
  if (typeof type === 'object') return structJson(type, version, value as Struct);
  if (Buffer.isBuffer(value)) return value.toString('base64');
  return type === 'float64' ? new Double(value as number) : (value as Json);
}

function isDefault(field: Field, value: unknown): boolean {
  const { type } = field;
  if (field.default !== undefined || value === null) return value === field.default;
  if (Array.isArray(value) || Buffer.isBuffer(value)) return value.length === 0;
  if (typeof type !== 'object') return type === 'uuid' ? value === ZERO_UUID : !value;
  return Object.entries(type).every(([name, inner]) => isDefault(inner, (value as Struct)[name]));
}

/** A metadata record's frame: 1, its type and its version, and then the message and nothing more. */
export function readFramed<L extends Layout & { key: number; maxVersion: number }>(
  layouts: readonly L[],
  bytes: Buffer | null,
): { layout: L; version: number; data: JsonObject } {
  const reader: ExactReader = new ExactReader(bytes ?? Buffer.alloc(0));
  const [frameVersion, key, version] = [reader.uvarint(), reader.uvarint(), reader.uvarint()];
  const layout = layouts.find((each) => each.key === key);
  if (frameVersion !== 1 || !layout || version > layout.maxVersion) {
    reader.fail(`there is no record of type ${key} and version ${version} in frame ${frameVersion}`);
  }
  const data = readMessage(layout, version, reader);
  if (reader.at < reader.end) reader.fail(`${reader.end - reader.at} bytes follow the record`);
  return { layout, version, data };
}

export type Decoder = (
  key: Buffer | null,
  value: Buffer | null,
  offset: Long,
) => { key: Shown | undefined; value: Shown | undefined };

const number = (value: Long): Shown => ({ text: String(value), json: value });

const CLASSES: ReadonlyMap<string, (bytes: Buffer) => Shown> = new Map([
  ['StringDecoder', (bytes: Buffer): Shown => ({ text: javaText(bytes) })],
  ['IntegerDecoder', (bytes) => number(new ExactReader(bytes).int32())],
  ['LongDecoder', (bytes) => number(new ExactReader(bytes).int64())],
  // Kafka prints the array's address.
  ['DefaultDecoder', (bytes) => ({ text: bytes.toString('hex'), json: bytes.toString('hex') })],
]);

function decoderNamed(className: string): (bytes: Buffer) => Shown {
  const decoder = CLASSES.get(className.replace(/^(org\.apache\.kafka\.tools\.api|kafka\.serializer)\./, ''));
  if (decoder) return decoder;
  throw new KlammError(
    'KLAMM_BAD_VALUE',
    `Klamm cannot load the Java class ${className}. Name one of ${[...CLASSES.keys()].join(', ')}, or decode the output of --json.`,
  );
}

export function classDecoder(keyClass = 'StringDecoder', valueClass = 'StringDecoder'): Decoder {
  const [showKey, showValue] = [decoderNamed(keyClass), decoderNamed(valueClass)];
  return (key, value) => ({ key: key ? showKey(key) : undefined, value: value ? showValue(value) : undefined });
}

/** A record that a decoder cannot read gets a remark in its place, and the dump goes on. */
export function skipped(error: unknown, where: string): Shown {
  if (!(error instanceof KlammError)) throw error;
  const text = `Error at ${where}, skipping. ${error.message}`;
  return { text, json: { error: error.message } };
}

const MARKERS = ['ABORT', 'COMMIT'];
/** By type. Kafka puts a colon after the first label alone. */
const MESSAGES: Readonly<Record<number, readonly [label: string, layout: Layout]>> = {
  2: ['LeaderChange:', layouts.LeaderChangeMessage],
  3: ['SnapshotHeader', layouts.SnapshotHeaderRecord],
  4: ['SnapshotFooter', layouts.SnapshotFooterRecord],
  5: ['KRaftVersion', layouts.KRaftVersionRecord],
  6: ['KRaftVoters', layouts.VotersRecord],
};

export function showControl(key: Buffer | null, value: Buffer | null): Shown {
  const keyReader = new ExactReader(key ?? Buffer.alloc(0));
  keyReader.skip(2);
  const type = keyReader.int16();
  const reader = new ExactReader(value ?? Buffer.alloc(0));
  const [marker, message] = [MARKERS[type], MESSAGES[type]];
  if (marker) {
    reader.skip(2);
    const coordinatorEpoch = reader.int32();
    const text = `endTxnMarker: ${marker} coordinatorEpoch: ${coordinatorEpoch}`;
    return { text, json: { type: marker, coordinatorEpoch } };
  }
  if (!message) return { text: `controlType: UNKNOWN(${type})`, json: { type: 'UNKNOWN', id: type } };
  const [label, layout] = message;
  const data = readMessage(layout, 0, reader);
  return { text: `${label} ${jsonText(data)}`, json: { type: label.replace(':', ''), data } };
}
