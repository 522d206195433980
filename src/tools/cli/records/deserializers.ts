import { printValue } from '../../../config/values.ts';
import { KlammError } from '../../../platform/errors.ts';
import { mistake } from '../definitions/shared.ts';

export type Deserializer = (bytes: Buffer) => string;

const MAX_FLOAT_DIGITS = 9;

/** With the fewest digits that still give the same float. */
function floatText(value: number): string {
  let digits = 1;
  while (digits < MAX_FLOAT_DIGITS && Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return printValue(Number(value.toPrecision(digits)));
}

function fixed(sizeBytes: number, read: Deserializer): Deserializer {
  return (bytes) => {
    if (bytes.length === sizeBytes) return read(bytes);
    throw new KlammError('KLAMM_BAD_INPUT', `has ${bytes.length} bytes where the deserializer needs ${sizeBytes}`);
  };
}

const DESERIALIZERS = new Map<string, Deserializer>([
  ['String', String],
  ['UUID', String],
  ['Boolean', fixed(1, (bytes) => `${bytes[0] !== 0}`)],
  ['Short', fixed(2, (bytes) => `${bytes.readInt16BE()}`)],
  ['Integer', fixed(4, (bytes) => `${bytes.readInt32BE()}`)],
  ['Long', fixed(8, (bytes) => `${bytes.readBigInt64BE()}`)],
  ['Float', fixed(4, (bytes) => floatText(bytes.readFloatBE()))],
  ['Double', fixed(8, (bytes) => printValue(bytes.readDoubleBE()))],
]);

/** From Kafka's class name, or its short form: `Long`. */
export function deserializerNamed(name: string | undefined): Deserializer | undefined {
  if (!name) return undefined;
  const found = DESERIALIZERS.get(
    name.trim().replace(/^org\.apache\.kafka\.common\.serialization\.|Deserializer$/g, ''),
  );
  if (!found)
    throw mistake(`The deserializer ${name} is not supported. Use one of ${[...DESERIALIZERS.keys()].join(', ')}.`);
  return found;
}
