import { compileDecoder } from './compile-decoder.ts';
import { compileEncoder } from './compile-encoder.ts';
import type { Decoded, Encodable, Layout } from './layout.ts';
import type { Reader } from './reader.ts';
import { Writer } from './writer.ts';

function onFirstUse<T>(compile: (layout: Layout, version: number) => T): (layout: Layout, version: number) => T {
  const compiled = new Map<Layout, T[]>();
  return (layout, version) => {
    let versions = compiled.get(layout);
    if (!versions) {
      versions = [];
      compiled.set(layout, versions);
    }
    versions[version] ??= compile(layout, version);
    return versions[version];
  };
}

const decoderOf = onFirstUse(compileDecoder);
const encoderOf = onFirstUse(compileEncoder);

/** The caller has checked the version. Bytes and records in the result are borrowed from the reader's buffer. */
export function decode<L extends Layout>(layout: L, version: number, reader: Reader): Decoded<L> {
  reader.beginMessage();
  return decoderOf(layout, version)(reader) as Decoded<L>;
}

/** Fields that the version lacks are dropped. */
export function encode<L extends Layout>(layout: L, version: number, value: Encodable<L>, writer: Writer): void {
  encoderOf(layout, version)(writer, value);
}

const recordWriter = new Writer();

/** A coordinator's key or value: an int16, which is its type or its version, and then its fields. */
export function encodeAfter<L extends Layout>(prefix: number, layout: L, version: number, value: Encodable<L>): Buffer {
  recordWriter.reset();
  recordWriter.int16(prefix);
  encode(layout, version, value, recordWriter);
  return recordWriter.toBuffer();
}
