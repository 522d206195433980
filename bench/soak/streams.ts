// A topic under retention, with idempotent producers and a consumer group that reads every record.
import assert from 'node:assert/strict';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { CODECS, hasValidChecksum } from '../../src/record/header.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import { fetchBody, type Settings, Time } from '../../test/support/broker-requests.ts';
import { splitBatches } from '../../test/support/wire-batches.ts';
import { events } from '../load/events.ts';
import { formatCount } from '../units.ts';
import type { StartActivity } from './activity.ts';

const PARTITIONS = 4;
const VALUES = events(50, 200);
const TURNS_PER_PRODUCER = 100;
const TURNS_PER_MEMBER = 250;
const EVERY_MS = 40;
const SEGMENT_BYTES = 256 << 10;
const RETENTION_MS = 10_000;
/** Either kind of retention keeps about 3,000 records of a partition, and up to a segment more. */
const MAX_KEPT_RECORDS = 10_000;

function stream(topic: string, retention: Settings): StartActivity {
  return async (broker, work) => {
    await broker.createTopic(topic, { 'internal.segment.bytes': SEGMENT_BYTES, ...retention }, PARTITIONS);
    const consumer = await broker.connect();
    const group = await new GroupRequests(await broker.connect(), topic).ready();
    const endOffsets = new Array<number>(PARTITIONS).fill(0);
    let member = await group.lead();
    let producer = { producerId: -1, firstOffsets: endOffsets };

    async function step(turn: number) {
      if (turn % TURNS_PER_PRODUCER === 0) {
        producer = { producerId: await broker.newProducerId(), firstOffsets: [...endOffsets] };
      }
      if (turn % TURNS_PER_MEMBER === 0) {
        await group.leave([member]);
        member = await group.lead();
      }
      const partition = turn % PARTITIONS;
      const offset = endOffsets[partition];
      const timestamp = Date.now();
      const records = VALUES.map((value, at) => ({ key: Buffer.from(`${offset + at}`), value, timestamp }));
      const batch = buildBatch(records, {
        codec: CODECS[turn % CODECS.length],
        producerId: producer.producerId,
        producerEpoch: 0,
        baseSequence: offset - producer.firstOffsets[partition],
      });
      const waiting = consumer.send(Fetch, 12, fetchBody(topic, offset, { partition, maxWaitMs: 60_000 }));
      const [{ responses }, stored] = await Promise.all([waiting, broker.append(topic, batch, partition)]);
      assert.equal(stored, offset, `A batch of ${topic} got the wrong offset`);
      const fetched = splitBatches(responses[0].partitions[0].records);
      assert(fetched.length === 1 && hasValidChecksum(fetched[0]), `A fetch of ${topic} at ${offset} went wrong`);
      const read = readRecords(fetched[0]);
      const isRight = (at: number) => `${read[at].key}` === `${read[at].offset}` && read[at].value?.equals(VALUES[at]);
      assert(read.length === VALUES.length && read.every((_, at) => isRight(at)), `${topic} changed a record`);
      endOffsets[partition] += read.length;
      work.Records += read.length;
      assert.equal(await group.commit(topic, endOffsets[partition], { partition, by: member }), 0, 'A commit failed');
    }

    async function conclude() {
      const committed = await group.offsets();
      let keptCount = 0;
      for (const [partition, endOffset] of endOffsets.entries()) {
        assert.equal(committed[`${topic}-${partition}`], endOffset, `The group of ${topic} lost its place`);
        const { offset } = await broker.listOffset(topic, Time.earliest, { partition });
        assert(offset > 0 && endOffset - offset <= MAX_KEPT_RECORDS, `Retention left ${topic} at offset ${offset}`);
        keptCount += endOffset - offset;
      }
      const writtenCount = endOffsets.reduce((sum, offset) => sum + offset);
      return `\`${topic}\` keeps ${formatCount(keptCount)} of ${formatCount(writtenCount)} records`;
    }

    return { everyMs: EVERY_MS, step, conclude };
  };
}

export const streams = [
  stream('by-time', { 'retention.ms': RETENTION_MS }),
  stream('by-size', { 'retention.bytes': SEGMENT_BYTES }),
];
