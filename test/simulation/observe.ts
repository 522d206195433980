import assert from 'node:assert/strict';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import type { SeededRandom } from '../support/random.ts';
import { splitBatches } from '../support/wire-batches.ts';
import type { MemoryBroker } from './memory-broker.ts';
import type { Observed } from './partition-model.ts';

const LOOKUPS = 4;

/** Reads a partition as a consumer would, and checks that lookups by offset, time and epoch agree with that. */
export async function observe(broker: MemoryBroker, topic: string, partition: number, random: SeededRandom) {
  const startOffset = await broker.startOffset(topic, partition);
  const endOffset = await broker.endOffset(topic, partition);
  const batches: Buffer[] = [];
  for (let offset = startOffset; offset < endOffset; ) {
    const { errorCode, records } = await broker.fetch(topic, offset, { partition });
    assert.equal(errorCode, 0, `a fetch at ${offset} gave error ${errorCode}`);
    const fetched = splitBatches(records);
    assert(fetched.every(hasValidChecksum) && Buffer.concat(fetched).equals(records), `torn bytes after ${offset}`);
    assert(fetched.length > 0, `a consumer stalls at ${offset}, before the end at ${endOffset}`);
    batches.push(...fetched);
    offset = readHeader(fetched.at(-1), 0).lastOffset + 1;
  }
  const headers = batches.map((batch) => readHeader(batch, 0));
  const records = batches.flatMap(readRecords).filter(({ offset }) => offset >= startOffset);

  for (let count = 0; count < LOOKUPS && records.length > 0; count++) {
    const offset = startOffset + random.below(headers.at(-1).lastOffset + 1 - startOffset);
    // A fetch passes over empty batches that would fill its response, as far as the log's last.
    const holder = headers.findIndex(
      (header) => header.lastOffset >= offset && (header.recordCount > 0 || header === headers.at(-1)),
    );
    const fetched = await broker.fetch(topic, offset, { partition, maxBytes: 1 });
    assert(fetched.records.equals(batches[holder]), `a fetch at ${offset} gave another batch`);

    const time = random.pick(records).timestamp + random.below(2);
    const found = await broker.listOffset(topic, time, { partition });
    const expected = records.find(({ timestamp }) => timestamp >= time)?.offset ?? -1;
    assert(found.errorCode === 0 && found.offset === expected, `time ${time} gave ${found.offset}, not ${expected}`);

    const { leaderEpoch } = headers[holder];
    const body = { topics: [{ topic, partitions: [{ partition, leaderEpoch }] }] };
    const epochEnd = (await broker.send(OffsetForLeaderEpoch, 4, body)).topics[0].partitions[0].endOffset;
    const low = headers.findLast((header) => header.leaderEpoch === leaderEpoch).lastOffset + 1;
    const high = headers.find((header) => header.leaderEpoch > leaderEpoch)?.baseOffset ?? endOffset;
    assert(epochEnd >= low && epochEnd <= high, `epoch ${leaderEpoch} ends at ${epochEnd}, not in ${low}..${high}`);
  }
  const newest = records.reduce((best, record) => (record.timestamp > best.timestamp ? record : best), records[0]);
  const { offset } = await broker.listOffset(topic, Time.maxTimestamp, { partition });
  assert.equal(offset, newest?.offset ?? -1, `the newest record is at ${newest?.offset}, not ${offset}`);
  return { startOffset, endOffset, records, baseOffsets: broker.baseOffsets(topic, partition) } satisfies Observed;
}
