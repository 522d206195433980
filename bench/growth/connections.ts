import assert from 'node:assert/strict';
import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { fetchBody, produceBody } from '../../test/support/broker-requests.ts';
import { seededRandom } from '../../test/support/random.ts';
import { eventBatch } from '../load/events.ts';
import type { Dimension } from './dimension.ts';
import { timing } from './operations.ts';

const MAX_WAIT_MS = 3_600_000;

/** Half are producers', and half are those of consumers that wait for a quiet topic. */
export const connections: Dimension = {
  name: 'connections',
  usualCount: 500,
  async start(broker, scale) {
    for (const topic of ['quiet', 'busy', 'watched']) await broker.createTopic(topic);
    const random = seededRandom(1);
    const batch = eventBatch(1, 100);
    const idle: OutboundConnection[] = [];
    let watchedOffset = 0;

    async function add(index: number) {
      const client = await broker.connect();
      await client.send(ApiVersions, 0, {});
      if (index % 2 === 0) idle.push(client);
      else client.post(Fetch, 12, fetchBody('quiet', 0, { maxWaitMs: MAX_WAIT_MS }));
    }

    async function produce() {
      const { responses } = await random.pick(idle).send(Produce, 9, produceBody('busy', batch));
      assert.equal(responses[0].partitionResponses[0].errorCode, 0);
    }

    async function wake() {
      const request = fetchBody('watched', watchedOffset++, { maxWaitMs: MAX_WAIT_MS });
      const [response] = await Promise.all([
        random.pick(idle).send(Fetch, 12, request),
        broker.append('watched', batch),
      ]);
      assert.equal(response.responses[0].partitions[0].records?.length, batch.length);
    }

    async function visit() {
      const client = await connect(broker);
      assert.equal((await client.send(ApiVersions, 0, {})).errorCode, 0);
      client.close();
    }

    return timing(broker, scale, add, [
      { title: 'Produce on any', run: produce },
      { title: 'Wake a waiting consumer', run: wake },
      { title: 'Connect, ask and close', run: visit, calls: 1000 },
    ]);
  },
};
