// `avsc` parses the schemas and reads each single value. Arrays and maps are walked here, since its own walk believes
// any count that a damaged record declares, and drops the key `__proto__`.
import { isUtf8 } from 'node:buffer';
import type * as Avsc from 'avsc';
import { lazy, loadPackage } from '../platform/lazy.ts';
import {
  bytesJson,
  checkSize,
  dateTimeText,
  decimalJson,
  doubleJson,
  type PayloadDecoder,
  shortestFloat,
} from './json-text.ts';

const avsc = lazy(() => loadPackage<typeof Avsc>('avsc'));

/** A varint of up to this many bytes fits a number. */
const SAFE_VARINT_BYTES = 7;
const MAX_VARINT_BYTES = 10;

const longTypes = lazy(() => ({
  small: avsc().Type.forSchema('long'),
  large: avsc().types.LongType.__with({
    fromBuffer: (bytes: Buffer) => bytes.readBigInt64LE(),
    // Nothing is written or compared, but the library asks for each of these.
    ...Object.fromEntries(['toBuffer', 'fromJSON', 'toJSON', 'isValid', 'compare'].map((name) => [name, () => {}])),
  }),
}));

interface Attributes {
  readonly name?: unknown;
  readonly namespace?: unknown;
  readonly logicalType?: unknown;
  readonly scale?: unknown;
}

/** For each logical type that counts time: the digits after the second, and what follows them. */
const TIMESTAMPS = new Map<unknown, [digits: number, zone: string]>(
  Object.entries({ millis: 3, micros: 6, nanos: 9 }).flatMap(([unit, digits]) => [
    [`timestamp-${unit}`, [digits, 'Z']],
    [`local-timestamp-${unit}`, [digits, '']],
  ]),
);
const TIMES_OF_DAY = new Map<unknown, number>(Object.entries({ 'time-millis': 3, 'time-micros': 6 }));
const DAY_SECONDS = 86_400n;

/** A value that its logical type cannot hold stays a number. */
function timeText(value: bigint, logicalType: unknown): string | undefined {
  if (logicalType === 'date') return dateTimeText(value * DAY_SECONDS, 0)?.split('T')[0];
  const [digits = TIMES_OF_DAY.get(logicalType), zone] = TIMESTAMPS.get(logicalType) ?? [];
  const text = digits === undefined ? undefined : dateTimeText(value, digits);
  if (zone !== undefined) return text && text + zone;
  return text?.startsWith('1970-01-01T') ? text.split('T')[1] : undefined;
}

function binaryJson(bytes: Buffer, { logicalType, scale = 0 }: Attributes = {}): string {
  if (logicalType === 'decimal' && Number.isInteger(scale)) return decimalJson(bytes, Number(scale));
  if (logicalType === 'uuid' && bytes.length === 16)
    return `"${bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')}"`;
  if (logicalType !== 'duration' || bytes.length !== 12) return bytesJson(bytes);
  const [months, days, milliseconds] = [0, 4, 8].map((at) => bytes.readUInt32LE(at));
  return JSON.stringify({ months, days, milliseconds });
}

const NAME_FIELDS = /^(name|namespace|type|items|values|\d+)$/;

/**
 * The library takes only the names of Avro's specification, whereas registries also hold such names as `my-db.orders`.
 * So any other character is spelled by its code while the library has it.
 */
function escapeNames(field: string, value: unknown): unknown {
  if (typeof value !== 'string' || !NAME_FIELDS.test(field)) return value;
  return value.replace(/[^\w.]|(?<=^|\.)\d|_(?=_x)/g, (character) => `__x${character.charCodeAt(0)}x`);
}

function nameJson(escaped: string): string {
  if (!escaped.includes('__x')) return `"${escaped}"`;
  return JSON.stringify(escaped.replace(/__x(\d+)x/g, (_, code) => String.fromCharCode(Number(code))));
}

class Reading {
  at = 0;
  #values = 0;
  readonly #bytes: Buffer;
  readonly #logical: ReadonlyMap<Avsc.Type, Attributes>;

  constructor(bytes: Buffer, logical: ReadonlyMap<Avsc.Type, Attributes>) {
    this.#bytes = bytes;
    this.#logical = logical;
  }

  json(type: Avsc.Type, depth: number): string {
    checkSize(++this.#values, depth);
    switch (type.typeName) {
      case 'record':
      case 'error': {
        let text = '';
        for (const field of (type as Avsc.types.RecordType).fields)
          text += `${text && ','}${nameJson(field.name)}:${this.json(field.type, depth + 1)}`;
        return `{${text}}`;
      }
      case 'array':
        return `[${this.#blocks(() => this.json((type as Avsc.types.ArrayType).itemsType, depth + 1))}]`;
      case 'map': {
        const values = (type as Avsc.types.MapType).valuesType as Avsc.Type;
        return `{${this.#blocks(() => `${this.#string()}:${this.json(values, depth + 1)}`)}}`;
      }
      case 'union:wrapped':
        return this.#union((type as Avsc.types.WrappedUnionType).types, depth);
      case 'int':
      case 'long': {
        const [value, logicalType] = [this.#long(), this.#logical.get(type)?.logicalType];
        const text = logicalType === undefined ? undefined : timeText(BigInt(value), logicalType);
        return text === undefined ? `${value}` : `"${text}"`;
      }
      case 'string':
        return this.#string();
      case 'bytes':
        return binaryJson(this.#sized(), this.#logical.get(type));
      case 'fixed':
        return binaryJson(this.#read(type), this.#logical.get(type));
      case 'enum':
        return nameJson(this.#read(type));
      case 'float':
        return doubleJson(shortestFloat(this.#read(type)));
      case 'double':
        return doubleJson(this.#read(type));
      default:
        return JSON.stringify(this.#read(type));
    }
  }

  #read<T>(type: Avsc.Type): T {
    const { value, offset } = type.decode(this.#bytes, this.at);
    if (offset < this.at) throw new Error('it ends too early');
    this.at = offset;
    return value;
  }

  #long(): number | bigint {
    let sizeBytes = 1;
    while ((this.#bytes[this.at + sizeBytes - 1] ?? 0) > 127)
      if (++sizeBytes > MAX_VARINT_BYTES) throw new Error('it has a number that does not end');
    return this.#read(sizeBytes > SAFE_VARINT_BYTES ? longTypes().large : longTypes().small);
  }

  #sized(): Buffer {
    const sizeBytes = Number(this.#long());
    if (sizeBytes < 0 || sizeBytes > this.#bytes.length - this.at) throw new Error('it ends too early');
    this.at += sizeBytes;
    return this.#bytes.subarray(this.at - sizeBytes, this.at);
  }

  #string(): string {
    const bytes = this.#sized();
    const text = bytes.toString();
    if (text.includes('\ufffd') && !isUtf8(bytes)) throw new Error('it has a string that is not UTF-8');
    return JSON.stringify(text);
  }

  #blocks(item: () => string): string {
    let text = '';
    for (let count = Number(this.#long()); count !== 0; count = Number(this.#long())) {
      checkSize(this.#values + Math.abs(count), 0);
      // A negative count is followed by the block's size.
      if (count < 0) this.#long();
      for (let left = Math.abs(count); left > 0; left--) text += `${text && ','}${item()}`;
    }
    return text;
  }

  /** A value that is merely optional stands bare. Any other names its branch, as in Avro's own JSON. */
  #union(branches: readonly Avsc.Type[], depth: number): string {
    const branch = branches[Number(this.#long())];
    if (!branch) throw new Error('it chooses a branch that its union lacks');
    const text = this.json(branch, depth);
    const isOptional = branches.length === 2 && branches.some(({ typeName }) => typeName === 'null');
    return isOptional || branch.typeName === 'null' ? text : `{${nameJson(`${branch.branchName}`)}:${text}}`;
  }
}

/** Each schema may use the names of those before it, and the last is the record's. */
export function avroDecoder(schemas: readonly string[]): PayloadDecoder {
  const logical = new Map<Avsc.Type, Attributes>();
  const registry: Record<string, Avsc.Type> = Object.create(null);
  const seen = new Set<unknown>();
  const options: Partial<Avsc.ForSchemaOptions> = {
    registry,
    wrapUnions: true,
    typeHook(schema, nested) {
      if (typeof schema !== 'object' || seen.has(schema)) return undefined;
      seen.add(schema);
      // Reading needs no defaults, and registries accept some that the library rejects.
      if ('fields' in schema && Array.isArray(schema.fields)) for (const field of schema.fields) delete field.default;
      const attributes: Attributes = schema as Attributes;
      const { name, namespace = nested.namespace } = attributes;
      // A schema may spell out a type that it also refers to.
      if (typeof name === 'string') delete registry[namespace && !name.includes('.') ? `${namespace}.${name}` : name];
      if (attributes.logicalType === undefined) return undefined;
      const type = avsc().Type.forSchema(schema, nested);
      logical.set(type, attributes);
      return type;
    },
  };
  const type = schemas.map((text) => avsc().Type.forSchema(JSON.parse(text, escapeNames), options)).at(-1) as Avsc.Type;
  // Confluent's serializers write a value of bare bytes without its length.
  if (type.typeName === 'bytes' && !logical.has(type)) return bytesJson;
  return (payload) => {
    const reading = new Reading(payload, logical);
    const text = reading.json(type, 0);
    if (reading.at < payload.length) throw new Error('it has bytes after its end');
    return text;
  };
}
