import assert from 'node:assert/strict';
import type { Socket } from 'node:net';
import { writeInt64 } from '../../src/platform/bytes.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { At, HEADER_BYTES, hasValidChecksum, readHeader, writeChecksum } from '../../src/record/header.ts';
import { produceBody } from '../../test/support/broker-requests.ts';
import { payloadOf, splitBatches } from '../../test/support/wire-batches.ts';
import { costOf, type Process } from '../usage.ts';
import { eventBatch } from './events.ts';
import { type Conversation, connectPump, MAX_IN_FLIGHT } from './pump.ts';
import type { Listener, Server } from './server.ts';

export const PARTITIONS = 4;
const VERSION = 9;
const MAX_REQUESTS_PER_PRODUCER = 250_000;
/** A smaller request goes out as one buffer. */
const SHARED_TAIL_FROM_BYTES = 1024;

/** Sends one batch again and again. Its checksums are worked out beforehand, to leave the CPU to the broker. */
class Producer implements Conversation {
  deadlineMs = Infinity;
  acknowledged = 0;
  #sent = 0;
  readonly #recordCount: number;
  readonly #checksums: Int32Array;
  readonly #batchAt: number;
  /** The front of each request in flight. One is free again once its request is answered. */
  readonly #heads: Buffer[];
  readonly #tail: Buffer;

  constructor(request: Buffer, batch: Buffer, producerId: number, maxRequests: number) {
    this.#recordCount = readHeader(batch, 0).recordCount;
    this.#batchAt = request.indexOf(batch);
    const own = request.subarray(this.#batchAt, this.#batchAt + batch.length);
    writeInt64(own, At.producerId, producerId);
    own.writeInt16BE(0, At.producerEpoch);
    this.#checksums = new Int32Array(maxRequests).map((_, index) => {
      own.writeInt32BE(index * this.#recordCount, At.baseSequence);
      writeChecksum(own);
      return own.readInt32BE(At.crc);
    });
    const headBytes = batch.length < SHARED_TAIL_FROM_BYTES ? request.length : this.#batchAt + HEADER_BYTES;
    this.#heads = Array.from({ length: MAX_IN_FLIGHT }, () => Buffer.from(request.subarray(0, headBytes)));
    this.#tail = request.subarray(headBytes);
  }

  send(socket: Socket) {
    const isLate = this.#sent > 0 && performance.now() > this.deadlineMs;
    if (isLate || this.#sent === this.#checksums.length) return false;
    const head = this.#heads[this.#sent % MAX_IN_FLIGHT];
    head.writeInt32BE(this.#checksums[this.#sent], this.#batchAt + At.crc);
    head.writeInt32BE(this.#sent++ * this.#recordCount, this.#batchAt + At.baseSequence);
    socket.cork();
    socket.write(head);
    if (this.#tail.length > 0) socket.write(this.#tail);
    socket.uncork();
    return true;
  }

  receive(response: Buffer) {
    const { errorCode, baseOffset } = decodeResponse(Produce, VERSION, response).responses[0].partitionResponses[0];
    const dueOffset = this.acknowledged++ * this.#recordCount;
    if (errorCode === ErrorCode.NONE && baseOffset === dueOffset) return;
    throw new Error(`The batch due at offset ${dueOffset} got offset ${baseOffset} and error ${errorCode}`);
  }
}

async function checkStored(broker: Server, topic: string, partition: number, batch: Buffer, count: number) {
  const endOffset = count * readHeader(batch, 0).recordCount;
  assert.equal(await broker.endOffset(topic, partition), endOffset, 'The log does not end where it was acknowledged');
  const [last] = splitBatches((await broker.fetch(topic, endOffset - 1, { partition })).records);
  assert(last && hasValidChecksum(last) && payloadOf(last).equals(payloadOf(batch)), 'A batch reads back changed');
}

interface LoadOptions {
  maxBytes: number;
  maxSeconds?: number;
  /** If not the broker's plaintext one. */
  listener?: Listener;
  /** In a cluster: each partition's leader, and the processes whose CPU counts. */
  leaders?: readonly Server[];
  spenders?: readonly Process[];
}

/** Loads a new topic from one idempotent producer per partition, with acks=all, until either limit is reached. */
export async function produceLoad(
  broker: Server,
  topic: string,
  batch: Buffer,
  { maxBytes, maxSeconds = Infinity, listener, leaders = [], spenders = [broker] }: LoadOptions,
) {
  const leaderOf = (partition: number) => leaders[partition] ?? broker;
  const maxRequests = Math.min(Math.ceil(maxBytes / PARTITIONS / batch.length), MAX_REQUESTS_PER_PRODUCER);
  const producers: Producer[] = [];
  for (let partition = 0; partition < PARTITIONS; partition++) {
    const request = encodeRequest(Produce, VERSION, produceBody(topic, batch, { partition }), 0);
    producers.push(new Producer(request, batch, await broker.newProducerId(), maxRequests));
  }
  const pumps = await Promise.all(
    producers.map((one, at) => connectPump(listener ?? leaderOf(at), MAX_IN_FLIGHT, one)),
  );
  for (const producer of producers) producer.deadlineMs = performance.now() + 1000 * maxSeconds;
  const cost = await costOf(spenders, () => Promise.all(pumps.map((pump) => pump())));
  await Promise.all(producers.map((one, at) => checkStored(leaderOf(at), topic, at, batch, one.acknowledged)));
  return { cost, requests: producers.reduce((sum, { acknowledged }) => sum + acknowledged, 0) };
}

export const FILL_BATCH_RECORDS = 160;

/** Creates a topic that holds this many bytes, in batches of 16 KB. */
export async function fillTopic(broker: Server, topic: string, sizeBytes: number): Promise<void> {
  await broker.createTopic(topic, {}, PARTITIONS);
  await produceLoad(broker, topic, eventBatch(FILL_BATCH_RECORDS, 100), { maxBytes: sizeBytes });
}

export async function recordCountOf(broker: Server, topic: string): Promise<number> {
  const ends = await Promise.all(
    Array.from({ length: PARTITIONS }, (_, partition) => broker.endOffset(topic, partition)),
  );
  return ends.reduce((sum, end) => sum + end);
}
