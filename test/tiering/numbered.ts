// Records that can be checked without being kept: each one's value and time follow from its offset.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import type { BrokerRequests } from '../support/broker-requests.ts';
import { splitBatches } from '../support/wire-batches.ts';

const VALUE_BYTES = 1000;
const BATCH_RECORDS = 100;
const FIRST_TIME_MS = Date.now() - 86_400_000;

export const timeAt = (offset: number) => FIRST_TIME_MS + 10 * offset;
const valueAt = (offset: number) => Buffer.alloc(VALUE_BYTES, `${offset}:${Math.imul(offset, 2_654_435_761) >>> 0} `);

/** Writes whole batches at the log's end until it reaches `endOffset`, and gives the new end. */
export async function writeNumbered(broker: BrokerRequests, topic: string, endOffset: number) {
  let offset = await broker.endOffset(topic);
  for (; offset < endOffset; offset += BATCH_RECORDS) {
    const records = Array.from({ length: BATCH_RECORDS }, (_, at) => ({
      value: valueAt(offset + at),
      timestamp: timeAt(offset + at),
    }));
    assert.equal(await broker.append(topic, buildBatch(records)), offset);
  }
  return offset;
}

/** Checks every record that the log has, and gives its range. */
export async function checkNumbered(broker: BrokerRequests, topic: string) {
  const [start, end] = [await broker.startOffset(topic), await broker.endOffset(topic)];
  for (let next = start; next < end; ) {
    const { errorCode, records } = await broker.fetch(topic, next, { maxWaitMs: 60_000 });
    assert(errorCode === 0 && records.length > 0, `A fetch at ${next} gave nothing, with error ${errorCode}`);
    for (const { offset, value } of splitBatches(records).flatMap(readRecords)) {
      if (offset < start) continue;
      assert(offset === next && value?.equals(valueAt(next)), `Offset ${next} is wrong or missing`);
      next++;
    }
  }
  return [start, end];
}

/** Of the first `count` values, each with a line feed. */
export function digestOfNumbered(count: number) {
  const hash = createHash('sha256');
  for (let offset = 0; offset < count; offset++) hash.update(valueAt(offset)).update('\n');
  return hash.digest('hex');
}
