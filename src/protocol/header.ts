// Request:  size (4), API key (2), version (2), correlation id (4), client id (a classic string), tags, body
// Response: size (4), correlation id (4), tags, body
//
// The tags are there only in an API's flexible versions.
import type { Api, RequestBodyOf, ResponseBodyOf } from './api.ts';
import { decode, encode } from './codec.ts';
import { Reader } from './reader.ts';
import { Writer } from './writer.ts';

const API_VERSIONS_KEY = 18;
const CLIENT_ID = 'klamm';

export interface RequestHeader {
  correlationId: number;
  clientId: string | null;
}

/** A client must be able to read the response to ApiVersions before it knows what the broker speaks. */
function responseHasTags(api: Api, version: number): boolean {
  return version >= api.response.flexibleFrom && api.key !== API_VERSIONS_KEY;
}

/** The reader stands after the key and the version, and is left at the body. */
export function readRequestHeader(reader: Reader, api: Api, version: number): RequestHeader {
  const correlationId = reader.int32();
  const clientId = reader.text(reader.int16());
  if (version >= api.request.flexibleFrom) reader.skipTags();
  return { correlationId, clientId };
}

/** The size in front is the caller's to write. */
export function writeResponseHeader(writer: Writer, api: Api, version: number, correlationId: number): void {
  writer.int32(correlationId);
  if (responseHasTags(api, version)) writer.uvarint(0);
}

/** A whole request, with its size. */
export function encodeRequest<A extends Api>(
  api: A,
  version: number,
  body: RequestBodyOf<A>,
  correlationId: number,
  clientId: string = CLIENT_ID,
): Buffer {
  const writer = new Writer();
  writer.reserve(4);
  writer.int16(api.key);
  writer.int16(version);
  writer.int32(correlationId);
  writer.string(clientId, false);
  if (version >= api.request.flexibleFrom) writer.uvarint(0);
  encode<A['request']>(api.request, version, body, writer);
  writer.bytes.writeInt32BE(writer.at - 4, 0);
  return writer.bytes.subarray(0, writer.at);
}

/** The body of a response, which is given without its size. */
export function decodeResponse<A extends Api>(api: A, version: number, bytes: Buffer): ResponseBodyOf<A> {
  const reader = new Reader(bytes);
  reader.skip(4);
  if (responseHasTags(api, version)) reader.skipTags();
  return decode<A['response']>(api.response, version, reader);
}
