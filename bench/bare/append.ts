import assert from 'node:assert/strict';
import { closeSync, openSync, writevSync } from 'node:fs';
import type { Socket } from 'node:net';
import { writeInt64 } from '../../src/platform/bytes.ts';
import { descriptorOf } from '../../src/platform/net/node-network.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { At, readHeader } from '../../src/record/header.ts';
import { MAX_IN_FLIGHT, offsetPlaceIn } from '../load/pump.ts';
import { fileOf } from './file.ts';
import { decodeRequest, encodeResponse, kernel, type Responder } from './responder.ts';

/** Gives each batch its offset. The batches of one read take one `writev`, and their responses one `send`. */
export function appender(directory: string, first: Buffer, socket: Socket): Responder {
  const { version, body } = decodeRequest(Produce, first);
  const [{ name, partitionData }] = body.topicData;
  const [{ index, records }] = partitionData;
  assert(records);
  const [batchAt, batchBytes] = [first.indexOf(records), records.length];
  const { recordCount } = readHeader(records, 0);
  const responseWith = (baseOffset: number) =>
    encodeResponse(Produce, version, { responses: [{ name, partitionResponses: [{ index, baseOffset }] }] });
  const responseBytes = responseWith(0).length;
  const offsetAt = offsetPlaceIn(responseWith);
  const responses = Buffer.alloc(MAX_IN_FLIGHT * responseBytes, responseWith(0));
  const file = openSync(fileOf(directory, name, index), 'wx');
  const descriptor = descriptorOf(socket);
  let batches: Uint8Array[] = [];
  let offset = 0;
  return {
    take(bytes, start) {
      writeInt64(bytes, start + batchAt + At.baseOffset, offset);
      writeInt64(responses, batches.length * responseBytes + offsetAt, offset);
      batches.push(new Uint8Array(bytes.buffer, bytes.byteOffset + start + batchAt, batchBytes));
      offset += recordCount;
    },
    flush() {
      if (batches.length === 0) return;
      writevSync(file, batches);
      const sizeBytes = batches.length * responseBytes;
      if (kernel.send(descriptor, responses, sizeBytes, false) !== sizeBytes) socket.destroy();
      batches = [];
    },
    close: () => closeSync(file),
  };
}
