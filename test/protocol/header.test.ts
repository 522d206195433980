import { expect, test } from 'vitest';
import { encodeRequest, readRequestHeader, writeResponseHeader } from '../../src/protocol/header.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { Writer } from '../../src/protocol/writer.ts';

test('keeps the client id a classic string in a flexible request', () => {
  const request = encodeRequest(Metadata, 12, { topics: null }, 7);
  expect(request.toString('hex')).toBe('000000140003000c0000000700056b6c616d6d0000010000');
  const reader = new Reader(request, 8);
  expect(readRequestHeader(reader, Metadata, 12)).toEqual({ correlationId: 7, clientId: 'klamm' });
  expect(reader.at).toBe(20);
});

test('gives a flexible response a tag section, except for ApiVersions', () => {
  const header = (api, version) => {
    const writer = new Writer();
    writeResponseHeader(writer, api, version, 7);
    return writer.toBuffer().toString('hex');
  };
  expect([header(Metadata, 8), header(Metadata, 9), header(ApiVersions, 4)]).toEqual([
    '00000007',
    '0000000700',
    '00000007',
  ]);
});
