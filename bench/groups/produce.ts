import assert from 'node:assert/strict';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { At, type Codec } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { patched } from '../../test/support/wire-batches.ts';
import type { Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { PARTITIONS, produceLoad } from '../load/produce.ts';
import { withTopic } from '../topics.ts';
import { GB } from '../units.ts';
import { peakMemoryMb, throughputFigures } from '../usage.ts';

const SECONDS = 2;

/** A broker that skipped the checksum, or the walk through the records, would be fast for the wrong reason. */
async function checkRefusals(broker: BrokerProcess, topic: string, batch: Buffer, recordCount: number) {
  const badChecksum = Buffer.from(batch);
  badChecksum[At.crc] ^= 1;
  const oneRecordShort = patched(batch, (copy) => {
    copy.writeInt32BE(recordCount, At.lastOffsetDelta);
    copy.writeInt32BE(recordCount + 1, At.recordCount);
  });
  for (const faulty of [badChecksum, oneRecordShort]) {
    assert.notEqual((await broker.produce(topic, faulty)).errorCode, ErrorCode.NONE, 'A faulty batch was stored');
  }
}

function line(name: string, what: string, recordCount: number, valueBytes: number, codec: Codec = 'none'): Line {
  const title = `Produce ${what}`;
  return {
    name,
    measure: (broker, scale) =>
      withTopic(broker, { partitions: PARTITIONS }, async (topic) => {
        const batch = eventBatch(recordCount, valueBytes, codec);
        const limits = { maxBytes: GB * scale, maxSeconds: SECONDS * scale };
        const { requests, cost } = await produceLoad(broker, topic, batch, limits);
        await checkRefusals(broker, topic, batch, recordCount);
        if (recordCount === 1) return [{ title, unit: 'requests/s', value: requests / cost.seconds }];
        return throughputFigures(title, requests * recordCount * valueBytes, cost);
      }),
  };
}

export const produce: Group = {
  name: 'produce',
  warmUpSeconds: 25,
  lines: [
    line('100b', 'one 100 B record per request', 1, 100),
    line('16kb', '16 KB batches', 160, 100),
    line('1mb', '1 MB batches', 1000, 1000),
    line('lz4', '16 KB batches, lz4', 160, 100, 'lz4'),
    line('zstd', '16 KB batches, zstd', 160, 100, 'zstd'),
    {
      name: 'memory',
      measure: async (broker) => [{ title: 'Peak memory under load', unit: 'MB', value: peakMemoryMb(broker) }],
    },
  ],
};
