import assert from 'node:assert/strict';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import type { Group } from '../line.ts';
import { fetchLoad } from '../load/fetch.ts';
import { FILL_BATCH_RECORDS, fillTopic, PARTITIONS } from '../load/produce.ts';
import { flushDisk } from '../topics.ts';
import { formatSize, GB } from '../units.ts';
import { secondsOf, throughputFigures } from '../usage.ts';

const TOPIC = 'killed';
const TORN_BYTES = 50;
/** Or most of Kafka's time would be the nine seconds that it waits for its old session to end. */
const BRIEF_SESSION = { 'broker.session.timeout.ms': 1000, 'broker.heartbeat.interval.ms': 200 };

const endOffsets = (broker: BrokerProcess) =>
  Promise.all(Array.from({ length: PARTITIONS }, (_, partition) => broker.endOffset(TOPIC, partition)));

/** Leaves the file's length alone, so only a broker that checks checksums can tell. */
async function tearLastBatch(broker: BrokerProcess, partition: number) {
  const file = await open(join(broker.directory, `${TOPIC}-${partition}`, '00000000000000000000.log'), 'r+');
  await file.write(Buffer.alloc(TORN_BYTES), 0, TORN_BYTES, (await file.stat()).size - TORN_BYTES);
  await file.close();
}

export const recovery: Group = {
  name: 'recovery',
  lines: [
    {
      name: 'kill',
      ownBroker: () => ({}),
      async measure(broker, scale) {
        await fillTopic(broker, TOPIC, GB * scale);
        const expected = await endOffsets(broker);
        await broker.kill();
        await tearLastBatch(broker, 0);
        expected[0] -= FILL_BATCH_RECORDS;
        await flushDisk(broker);
        const value = await secondsOf(async () => {
          await broker.start(BRIEF_SESSION);
          await broker.untilLeading(TOPIC, PARTITIONS);
        });
        assert.deepEqual(await endOffsets(broker), expected, 'Recovery has to drop the torn batch, and no other');
        return [{ title: `Serving again after kill -9, with ${formatSize(GB * scale)} to check`, unit: 's', value }];
      },
    },
    {
      name: 'reread',
      ownBroker: () => ({}),
      async measure(broker, scale) {
        await fillTopic(broker, TOPIC, GB * scale);
        await broker.restart();
        await broker.untilLeading(TOPIC, PARTITIONS);
        const { bytes, cost } = await fetchLoad(broker, TOPIC, { maxBytes: 1 << 20 });
        return throughputFigures('The first read after a restart, which Klamm checks', bytes, cost);
      },
    },
  ],
};
