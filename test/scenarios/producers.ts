import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { DAY_MS, type Scenarios, type Stage } from './harness/stage.ts';
import { versionsOf } from './harness/versions.ts';

/** A new idempotent producer on a new topic. */
async function newProducer(stage: Stage) {
  const [topic, producerId] = [await stage.topic(), await stage.newProducerId()];
  const send = (baseSequence: number, { producerEpoch = 0, records = 'a=1', timestamp = Date.now() } = {}) =>
    stage.produce(topic, batchOf(records, timestamp, { producerId, producerEpoch, baseSequence }));
  return { topic, producerId, send };
}

const storedAt = (baseOffset: number) => ({ errorCode: 0, baseOffset });
const OUT_OF_ORDER = { errorCode: 45 };

export const producers: Scenarios = {
  async 'gives out a new producer id in every version of InitProducerId'(stage) {
    const seen = new Set([await stage.newProducerId()]);
    const ask = async (version: number, fields = {}) => {
      const request = { transactionalId: null, transactionTimeoutMs: 60_000, ...fields };
      const { producerId, ...response } = await stage.send(InitProducerId, version, request);
      const isNew = producerId >= 0 && !seen.has(producerId);
      seen.add(producerId);
      return { ...response, isNew };
    };
    const fresh = { errorCode: 0, producerEpoch: 0, isNew: true };
    for (const version of versionsOf(InitProducerId)) stage.check(`v${version}`, await ask(version), fresh);
    stage.check('with the id it had', await ask(5, { producerId: [...seen][0], producerEpoch: 0 }), fresh);
    stage.check('an id without an epoch', await ask(5, { producerId: 1 }), { errorCode: 42 });
    stage.check('an empty transactional id', await ask(5, { transactionalId: '' }), { errorCode: 42 });
  },

  async 'lets an unknown producer begin at any sequence'(stage) {
    const { topic, producerId, send } = await newProducer(stage);
    stage.check('on an empty log', await send(7), storedAt(0));
    const other = batchOf('a=1', Date.now(), { producerId: producerId + 10 ** 6, producerEpoch: 3, baseSequence: 7 });
    stage.check('after another', await stage.produce(topic, other), storedAt(1));
    stage.check('the next', await send(8), storedAt(2));
    stage.check('a gap', await send(10), OUT_OF_ORDER);
  },

  async "forgets a producer by its last batch's timestamp"(stage) {
    const [old, live] = [await newProducer(stage), await newProducer(stage)];
    await live.send(0);
    await old.send(0, { timestamp: Date.now() - 2 * DAY_MS });
    const accepted = await until('the expiry check', async () => {
      const response = await old.send(7);
      return response.errorCode !== OUT_OF_ORDER.errorCode && response;
    });
    stage.check('the old one skips', accepted, storedAt(1));
    stage.check('the live one skips', await live.send(7), OUT_OF_ORDER);
  },

  async 'lets a producer raise its own epoch at sequence 0, and fences the old epoch'(stage) {
    const { send } = await newProducer(stage);
    await send(0);
    stage.check('at sequence 1', await send(1, { producerEpoch: 1 }), OUT_OF_ORDER);
    stage.check('at sequence 0', await send(0, { producerEpoch: 1 }), storedAt(1));
    stage.check('the old epoch', await send(1), { errorCode: 47 });
  },

  async 'knows the last five batches as duplicates'(stage) {
    const { topic, send } = await newProducer(stage);
    for (let sequence = 0; sequence < 6; sequence++) await send(sequence);
    stage.check('the sixth', await send(5), storedAt(5));
    stage.check('the second, with another payload', await send(1, { records: 'b=2' }), storedAt(1));
    stage.differs('the first', await send(0), {
      because: 'producers take DUPLICATE_SEQUENCE_NUMBER for a success, and are stuck on the other',
      kafka: OUT_OF_ORDER,
      klamm: { errorCode: 46, baseOffset: -1 },
    });
    stage.check('an overlap', await send(5, { records: 'a=1 b=2' }), OUT_OF_ORDER);
    stage.check('end', await stage.endOffset(topic), 6);
  },

  async 'wraps sequences inside a batch, and remembers a producer whose records are deleted'(stage) {
    const { topic, send } = await newProducer(stage);
    const wrapping = () => send(2 ** 31 - 2, { records: 'a=1 b=2 c=3' });
    stage.check('across the wrap', await wrapping(), storedAt(0));
    stage.check('again', await wrapping(), storedAt(0));
    await stage.deleteRecords(topic, -1);
    stage.check('a gap', await send(2), OUT_OF_ORDER);
    stage.check('the next', await send(1), storedAt(3));
  },

  async 'knows a duplicate after a kill and after a clean restart'(stage) {
    const { topic, producerId, send } = await newProducer(stage);
    for (const sequence of [0, 1]) await send(sequence);
    await stage.kill();
    stage.check('after a kill', await send(1), storedAt(1));
    stage.check('a new id is higher', (await stage.newProducerId()) > producerId, true);
    stage.check('the next', await send(2), storedAt(2));
    await stage.restart();
    stage.check('after a clean stop', await send(2), storedAt(2));
    stage.differs('the one before, which no snapshot holds', await send(1), {
      because: 'Klamm looks for it in the log',
      kafka: OUT_OF_ORDER,
      klamm: storedAt(1),
    });
    stage.check('end', await stage.endOffset(topic), 3);
  },
};
