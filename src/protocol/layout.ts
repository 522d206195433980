// A message is its fields in order, big-endian, with nothing between them.
//
//                      classic                    flexible (from the layout's `flexibleFrom`)
//   string             int16 length, UTF-8        unsigned varint of length + 1, UTF-8
//   bytes, records     int32 length, bytes        unsigned varint of length + 1, bytes
//   array              int32 count, elements      unsigned varint of count + 1, elements
//   struct             its fields                 its untagged fields, a count, then (tag, size, value) each
//
// A length or count of -1 is null. A nullable struct has a byte in front: -1 for null, else 1.
import type { Uuid } from '../platform/uuid.ts';
import type { Sized } from './writer.ts';

interface DecodedScalars {
  bool: boolean;
  int8: number;
  int16: number;
  uint16: number;
  int32: number;
  int64: number;
  float64: number;
  uuid: Uuid;
  string: string;
  bytes: Buffer;
  records: Buffer;
}

type EncodableScalars = Omit<DecodedScalars, 'records'> & { records: Buffer | Sized };

export type Scalar = keyof DecodedScalars;

export interface Field {
  /** In an array, this is the type of each element. */
  readonly type: Scalar | Fields;
  readonly array?: true;
  /** The first and last versions that have the field. */
  readonly from?: number;
  readonly to?: number;
  readonly nullableFrom?: number;
  readonly tag?: number;
  /** Where this is absent the default is zero, false or empty. */
  readonly default?: number | boolean | string | null;
}

export interface Fields {
  readonly [name: string]: Field;
}

export interface Layout {
  readonly name: string;
  /** `Infinity` if no version is flexible. */
  readonly flexibleFrom: number;
  readonly fields: Fields;
}

/** A record of the metadata log. */
export interface RecordLayout extends Layout {
  readonly key: number;
  readonly maxVersion: number;
}

type NullIn<F> = F extends { nullableFrom: number } ? null : never;

type DecodedItem<T> = T extends Scalar ? DecodedScalars[T] : T extends Fields ? DecodedStruct<T> : never;
type DecodedStruct<S extends Fields> = {
  -readonly [Name in keyof S]:
    | (S[Name] extends { array: true } ? DecodedItem<S[Name]['type']>[] : DecodedItem<S[Name]['type']>)
    | NullIn<S[Name]>;
};

type EncodableItem<T> = T extends Scalar ? EncodableScalars[T] : T extends Fields ? EncodableStruct<T> : never;
type EncodableStruct<S extends Fields> = {
  -readonly [Name in keyof S]?:
    | (S[Name] extends { array: true } ? readonly EncodableItem<S[Name]['type']>[] : EncodableItem<S[Name]['type']>)
    | NullIn<S[Name]>
    | undefined;
};

/** Every field is there, with its default if the version lacks it. */
export type Decoded<L extends Layout> = string extends keyof L['fields'] ? unknown : DecodedStruct<L['fields']>;

/** Any field may be left to its default. */
export type Encodable<L extends Layout> = string extends keyof L['fields'] ? object : EncodableStruct<L['fields']>;

export function isPresent(field: Field, version: number): boolean {
  return version >= (field.from ?? 0) && version <= (field.to ?? Infinity);
}

export function isNullable(field: Field, version: number): boolean {
  return version >= (field.nullableFrom ?? Infinity);
}
