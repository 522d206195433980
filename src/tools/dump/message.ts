// A message as the JSON that Kafka makes of it: the fields of its version, and a tagged one only if it is set.
import { ZERO_UUID } from '../../platform/uuid.ts';
import { decode } from '../../protocol/codec.ts';
import { type Field, type Fields, isPresent, type Layout } from '../../protocol/layout.ts';
import { Reader } from '../../protocol/reader.ts';
import { Double, type Json, type JsonObject } from './items.ts';
import { longAt } from './java.ts';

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
