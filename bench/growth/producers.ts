import assert from 'node:assert/strict';
import { seededRandom } from '../../test/support/random.ts';
import { batchOf } from '../../test/support/wire-batches.ts';
import { TransactionalProducer } from '../../test/transactions/producer.ts';
import type { Dimension } from './dimension.ts';
import { timing } from './operations.ts';

const TOPIC = 'shared';
const TRANSACTIONAL_ONE_IN = 10;

/** All have written to one partition. */
export const producers: Dimension = {
  name: 'producers',
  usualCount: 5000,
  async start(broker, scale) {
    await broker.createTopic(TOPIC);
    const random = seededRandom(1);
    const idempotent: { producerId: number; sequence: number }[] = [];
    const transactional: TransactionalProducer[] = [];

    function produce(producer: (typeof idempotent)[number]) {
      const fields = { producerId: producer.producerId, producerEpoch: 0, baseSequence: producer.sequence++ };
      return broker.append(TOPIC, batchOf('key=value', Date.now(), fields));
    }

    async function transact(producer: TransactionalProducer) {
      assert.equal((await producer.write(TOPIC, 'key=value')).errorCode, 0);
      assert.equal((await producer.end('commit')).errorCode, 0);
    }

    async function addIdempotent() {
      const producer = { producerId: await broker.newProducerId(), sequence: 0 };
      await produce(producer);
      idempotent.push(producer);
    }

    async function add(index: number) {
      if (index % TRANSACTIONAL_ONE_IN > 0) return addIdempotent();
      const producer = await TransactionalProducer.start(broker, `producer-${index}`, 'bumping');
      await transact(producer);
      transactional.push(producer);
    }

    return timing(broker, scale, add, [
      { title: 'Produce from any', run: () => produce(random.pick(idempotent)) },
      { title: 'Write and commit a transaction', run: () => transact(random.pick(transactional)), calls: 1500 },
      { title: "A new producer's id and first batch", run: addIdempotent, calls: 250 },
    ]);
  },
};
