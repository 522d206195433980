import assert from 'node:assert/strict';
import { linux } from '../../src/platform/linux.ts';
import type { Api } from '../../src/protocol/api.ts';
import { decode, encode } from '../../src/protocol/codec.ts';
import { readRequestHeader, writeResponseHeader } from '../../src/protocol/header.ts';
import type { Encodable } from '../../src/protocol/layout.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { Writer } from '../../src/protocol/writer.ts';

/** Serves one connection. */
export interface Responder {
  /** The request begins at `start`, after its size, and is borrowed until `flush` returns. */
  take(bytes: Buffer, start: number): void;
  /** After the last request of a read. */
  flush?(): void;
  close(): void;
}

export const kernel = linux() ?? assert.fail('The bare server needs the koffi package, on Linux');

export function decodeRequest<A extends Api>(api: A, request: Buffer) {
  const version = request.readInt16BE(2);
  const reader = new Reader(request, 4);
  readRequestHeader(reader, api, version);
  return { version, body: decode<A['request']>(api.request, version, reader) };
}

/** A whole response, with its size. */
export function encodeResponse<A extends Api>(api: A, version: number, body: Encodable<A['response']>): Buffer {
  const writer = new Writer();
  writer.reserve(4);
  writeResponseHeader(writer, api, version, 0);
  encode<A['response']>(api.response, version, body, writer);
  writer.bytes.writeInt32BE(writer.at - 4, 0);
  return Buffer.from(writer.bytes.subarray(0, writer.at));
}
