import { closeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { readInt64 } from '../../src/platform/bytes.ts';
import { descriptorOf, setOption } from '../../src/platform/net/node-network.ts';
import { encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { offsetPlaceIn } from '../load/pump.ts';
import { fileOf, openBatches, readAt } from './file.ts';
import { decodeRequest, encodeResponse, kernel, type Responder } from './responder.ts';

/** The empty tags of the partition, the topic and the response. */
const TAIL = Buffer.alloc(3);
/** Up to here it pays to keep the tail from being a packet of its own. */
const MAX_CORKED_BYTES = 128 * 1024;
/** Only Node can wait for a full socket, so this much goes through it. */
const WAKING_WRITE_BYTES = 4096;
const SIZE_BYTES = 4;

/** Answers with as many whole batches as fit, by `sendfile`. The client has one request in flight. */
export function sender(directory: string, first: Buffer, socket: Socket): Responder {
  const { version, body } = decodeRequest(Fetch, first);
  const [{ topic, partitions }] = body.topics;
  const [asked] = partitions;
  const requestAt = (fetchOffset: number) =>
    encodeRequest(Fetch, version, { ...body, topics: [{ topic, partitions: [{ ...asked, fetchOffset }] }] }, 0);
  const offsetAt = offsetPlaceIn(requestAt) - SIZE_BYTES;
  const { file, fileBytes, batchBytes, recordCount, endOffset } = openBatches(
    fileOf(directory, topic, asked.partition),
  );
  const maxBytes = batchBytes * Math.max(1, Math.floor(asked.partitionMaxBytes / batchBytes));
  const descriptor = descriptorOf(socket);

  function headFor(sizeBytes: number): Buffer {
    const response = { partitionIndex: asked.partition, highWatermark: endOffset, records: Buffer.alloc(sizeBytes) };
    const whole = encodeResponse(Fetch, version, { responses: [{ topic, partitions: [response] }] });
    return whole.subarray(0, whole.length - sizeBytes - TAIL.length);
  }
  const [usualHead, lastHead] = [headFor(maxBytes), headFor(fileBytes % maxBytes)];

  function sendRest(position: number, end: number): void {
    const sentBytes = position < end ? kernel.sendfile(descriptor, file, position, end - position) : 0;
    const next = position + sentBytes;
    if (sentBytes < 0) {
      socket.destroy();
    } else if (next < end) {
      const waking = readAt(file, next, Math.min(WAKING_WRITE_BYTES, end - next));
      socket.write(waking, () => socket.destroyed || sendRest(next + waking.length, end));
    } else {
      const tailBytes = Math.max(0, kernel.send(descriptor, TAIL, TAIL.length, false));
      if (tailBytes < TAIL.length) socket.write(TAIL.subarray(tailBytes));
    }
  }

  return {
    take(bytes, start) {
      const position = (readInt64(bytes, start + offsetAt) / recordCount) * batchBytes;
      const sizeBytes = Math.min(maxBytes, fileBytes - position);
      const head = sizeBytes === maxBytes ? usualHead : lastHead;
      const corks = sizeBytes <= MAX_CORKED_BYTES;
      if (corks) setOption(descriptor, 'cork', 1);
      if (kernel.send(descriptor, head, head.length, true) !== head.length) return void socket.destroy();
      sendRest(position, position + sizeBytes);
      if (corks) setOption(descriptor, 'cork', 0);
    },
    close: () => closeSync(file),
  };
}
