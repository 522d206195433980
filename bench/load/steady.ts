import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { produceBody } from '../../test/support/broker-requests.ts';
import { eventBatch } from './events.ts';

/** Sends a record each millisecond without waiting for the last, so that a stall counts for all that it delays. */
export async function produceTimesMs(
  broker: BrokerProcess,
  topic: string,
  during: () => Promise<unknown>,
): Promise<number[]> {
  const firstOffset = await broker.endOffset(topic);
  const producer = await broker.connect();
  const body = produceBody(topic, eventBatch(1, 100));
  const timeOne = async () => {
    const sentAtMs = performance.now();
    const response = await producer.send(Produce, 9, body).catch(() => undefined);
    const isStored = response?.responses[0].partitionResponses[0].errorCode === ErrorCode.NONE;
    return isStored ? performance.now() - sentAtMs : NaN;
  };
  const pending: Promise<number>[] = [];
  let isOver = false;
  const sendAll = async () => {
    for (; !isOver; await sleep(1)) pending.push(timeOne());
  };
  const work = during().finally(() => {
    isOver = true;
  });
  await Promise.all([work, sendAll()]);
  const timesMs = await Promise.all(pending);
  producer.close();
  assert(!timesMs.includes(NaN), 'A produce failed');
  assert.equal(await broker.endOffset(topic), firstOffset + timesMs.length, 'A record was not stored');
  return timesMs;
}
