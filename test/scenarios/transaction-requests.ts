import { AddOffsetsToTxn } from '../../src/protocol/messages/add-offsets-to-txn.ts';
import { AddPartitionsToTxn } from '../../src/protocol/messages/add-partitions-to-txn.ts';
import { DescribeProducers } from '../../src/protocol/messages/describe-producers.ts';
import { DescribeTransactions } from '../../src/protocol/messages/describe-transactions.ts';
import { EndTxn } from '../../src/protocol/messages/end-txn.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { ListTransactions } from '../../src/protocol/messages/list-transactions.ts';
import { WriteTxnMarkers } from '../../src/protocol/messages/write-txn-markers.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import {
  PROTOCOLS,
  readBatches,
  readCommitted,
  stableOffset,
  TransactionalProducer,
} from '../transactions/producer.ts';
import type { Scenarios, Stage } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

const OK = { errorCode: 0 };
const FENCED = { errorCode: 90 };
const BAD_STATE = { errorCode: 48 };

/** A producer whose transactional id is the name of its new topic. */
export async function newProducer(
  stage: Stage,
  protocol: (typeof PROTOCOLS)[number],
  settings = {},
  partitionCount = 1,
) {
  const topic = await stage.topic(settings, partitionCount);
  return { topic, producer: await TransactionalProducer.start(stage, topic, protocol) };
}

export const transactionRequests: Scenarios = {
  async 'raises the epoch of a transactional id in every version of InitProducerId'(stage) {
    const { producer } = await newProducer(stage, 'older');
    stage.check('new', await producer.describe(), { transactionState: 'Empty', producerEpoch: 0 });
    for (const version of versionsOf(InitProducerId)) {
      stage.check(`v${version}`, await producer.init({}, version), { producerEpoch: version + 1, isSameId: true });
    }
    for (const transactionTimeoutMs of [0, 900_000, 900_001]) {
      stage.note(`a timeout of ${transactionTimeoutMs}`, await producer.init({ transactionTimeoutMs }));
    }
    const [retrying, zombie] = [producer.copy(), producer.copy()];
    stage.check('with its own epoch', await producer.recover(), { producerEpoch: 8 });
    stage.check('the same again', await retrying.recover(), { producerEpoch: 8 });
    stage.check('with another producer id', await producer.init({ producerId: 10 ** 9, producerEpoch: 8 }), FENCED);
    await producer.init();
    stage.check('after a newcomer', await zombie.recover(), FENCED);
    stage.check('the same in v3', await zombie.recover(3), { errorCode: 47 });
    const stranger = new TransactionalProducer(stage, `${producer.transactionalId}-unknown`, 'older');
    stage.check('an unknown id, with an epoch', await stranger.init({ producerId: 5, producerEpoch: 5 }), {
      producerEpoch: 0,
    });
  },

  async 'aborts the open transaction of a producer that is replaced, and fences it'(stage) {
    for (const protocol of PROTOCOLS) {
      const { topic, producer: old } = await newProducer(stage, protocol);
      await old.write(topic, 'a=1');
      const heir = old.copy();
      stage.check(`${protocol}: the first try`, await heir.init(), { errorCode: 51 });
      stage.check('in between', await heir.describe(), { transactionState: 'CompleteAbort' });
      stage.check('the old one commits', await old.end('commit'), protocol === 'bumping' ? BAD_STATE : FENCED);
      stage.check('the second try', await heir.init(), { producerEpoch: 2 });
      stage.check('the old one writes', await old.produce(topic, 'a=2'), { errorCode: 47 });
      for (const version of [1, 2]) {
        stage.note(`adds in v${version}`, await old.add({ [topic]: [0] }, version));
        stage.note(`ends in v${version}`, await old.end('abort', version));
      }
      stage.check('ends', await old.end('abort'), FENCED);
      await heir.write(topic, 'a=3');
      await heir.end('commit');
      stage.note('the log', await readBatches(stage, topic));
      stage.check('committed', await readCommitted(stage, topic), '2:a=3');
      await heir.write(topic, 'a=4');
      stage.differs('the old one recovers', await old.recover(), {
        because: 'Kafka lets a fenced producer abort the transaction of its successor',
        kafka: { errorCode: 51 },
        klamm: FENCED,
      });
    }
  },

  async 'lets a producer recover from an error inside a transaction'(stage) {
    for (const protocol of PROTOCOLS) {
      const { topic, producer } = await newProducer(stage, protocol);
      await producer.write(topic, 'a=1');
      stage.check(`${protocol}: the first try`, await producer.recover(), { errorCode: 51 });
      stage.check('the second', await producer.recover(), { producerEpoch: 1 });
      stage.check('a write', await producer.write(topic, 'a=2'), { baseOffset: 2 });
    }
  },

  async 'commits in every version of AddPartitionsToTxn and EndTxn'(stage) {
    const { topic, producer } = await newProducer(stage, 'older');
    for (const version of versionsOf(EndTxn)) {
      stage.check(`add v${Math.min(version, 3)}`, await producer.add({ [topic]: [0] }, Math.min(version, 3)), [0]);
      await producer.produce(topic, `v=${version}`);
      stage.check(`end v${version}`, await producer.end('commit', version), OK);
    }
    stage.note('the log', await readBatches(stage, topic));
    stage.note('the batches', await stage.fetch(topic, 10));
  },

  async 'answers each end in each state'(stage) {
    for (const protocol of PROTOCOLS) {
      const { topic, producer } = await newProducer(stage, protocol);
      stage.check(`${protocol}: commit of nothing`, await producer.end('commit'), BAD_STATE);
      stage.check('abort of nothing', await producer.end('abort'), producer.bumps ? OK : BAD_STATE);
      for (const how of ['commit', 'abort'] as const) {
        await producer.write(topic, 'a=1');
        const before = producer.copy();
        stage.check(how, await producer.end(how), OK);
        stage.note('leaves', await producer.describe());
        for (const next of ['commit', 'abort'] as const) {
          stage.check(`a repeat as ${next}`, await before.copy().end(next), next === how ? OK : BAD_STATE);
        }
        for (const next of ['commit', 'abort'] as const) stage.note(`a new ${next}`, await producer.end(next));
      }
      const before = producer.copy();
      await producer.write(topic, 'a=2');
      const changed = (fields: object) => Object.assign(before.copy(), fields).end('commit');
      for (const by of [-1, 1])
        stage.check(`an epoch off by ${by}`, await changed({ producerEpoch: before.producerEpoch + by }), FENCED);
      stage.check('another producer id', await changed({ producerId: 10 ** 9 }), { errorCode: 49 });
      stage.check('an unknown id', await changed({ transactionalId: `${topic}-unknown` }), { errorCode: 49 });
      stage.check('an empty id', await changed({ transactionalId: '' }), { errorCode: 42 });
    }
  },

  async 'adds all the partitions of a request or none'(stage) {
    const { topic, producer } = await newProducer(stage, 'older', {}, 3);
    stage.check('one unknown', await producer.add({ [topic]: [0, 3], [NO_TOPIC.name]: [0] }), [55, 3, 3]);
    stage.check('an internal topic', await producer.add({ [topic]: [0], __transaction_state: [0] }), [55, 29]);
    stage.check('so far', await producer.describe(), { transactionState: 'Empty' });
    stage.check('two', await producer.add({ [topic]: [0, 1] }), [0, 0]);
    stage.check(
      'another producer id',
      await Object.assign(producer.copy(), { producerId: 10 ** 9 }).add({ [topic]: [2] }),
      [49],
    );
    for (const [version, verifyOnly] of [
      [4, true],
      [5, true],
      [5, false],
      [5, true],
    ] as const) {
      const transactions = [{ ...producer.identity, verifyOnly, topics: [{ name: topic, partitions: [1, 2] }] }];
      stage.note(
        `v${version}, ${verifyOnly ? 'verifying' : 'adding'}`,
        await stage.send(AddPartitionsToTxn, version, { transactions }),
      );
    }
    stage.check('all', await producer.describe(), { transactionState: 'Ongoing', topics: [{ partitions: [0, 1, 2] }] });
    await producer.end('commit');
    stage.check('a marker without data', await readBatches(stage, topic, 2), '0:commit/0');
  },

  async "adds a group's partition in every version of AddOffsetsToTxn"(stage) {
    const { producer } = await newProducer(stage, 'older');
    const find = () => stage.send(FindCoordinator, 3, { keyType: 0, key: 'g' });
    await until('the group coordinator', async () => (await find()).errorCode === 0);
    for (const version of versionsOf(AddOffsetsToTxn)) {
      const request = { ...producer.identity, groupId: `group-${version}` };
      stage.check(`v${version}`, await stage.send(AddOffsetsToTxn, version, request), OK);
      stage.note('fenced', await stage.send(AddOffsetsToTxn, version, { ...request, producerEpoch: 1 }));
    }
    stage.check('added', await producer.describe(), { topics: [{ topic: '__consumer_offsets' }] });
    stage.check('commit', await producer.end('commit'), OK);
  },

  async 'refuses a write that no marker would follow'(stage) {
    const { topic, producer } = await newProducer(stage, 'older', {}, 2);
    const expectRejection = (label: string, { errorCode }, klamm: number) => {
      stage.check(label, [48, 120].includes(errorCode), true);
      stage.differs('its code', errorCode, { because: "Kafka's depends on other producers' versions", klamm });
    };
    for (const version of [3, 7, 9, 10, 11]) {
      expectRejection(
        `before adding, v${version}`,
        await producer.produce(topic, 'a=1', { version }),
        version < 11 ? 48 : 120,
      );
    }
    stage.check('after adding', await producer.write(topic, 'a=1'), OK);
    stage.check('a duplicate', await producer.produce(topic, 'a=1', { baseSequence: 0 }), { baseOffset: 0 });
    expectRejection('another partition', await producer.produce(topic, 'a=1', { partition: 1, version: 11 }), 120);
    stage.check('a plain batch', await producer.produce(topic, 'a=2', { attributes: 0 }), BAD_STATE);
    stage.check('a higher epoch', await producer.produce(topic, 'a=2', { producerEpoch: 1, baseSequence: 0 }), {
      errorCode: 47,
    });
    stage.check('another producer id', await producer.produce(topic, 'a=2', { producerId: 10 ** 9 }), {
      errorCode: 49,
    });
    await producer.end('abort');
    expectRejection('late', await producer.produce(topic, 'a=2', { version: 11 }), 120);
    stage.check('stable', await stableOffset(stage, topic), 2);
    stage.check('an internal topic', await stage.produce('__transaction_state', batchOf('a=1')), { errorCode: 17 });
  },

  async "adds a partition by writing to it under Kafka 4's protocol"(stage) {
    const { topic, producer } = await newProducer(stage, 'bumping');
    stage.check('at sequence 7', await producer.produce(topic, 'a=1', { baseSequence: 7 }), { errorCode: 45 });
    stage.check('at 0', await producer.produce(topic, 'a=1'), OK);
    stage.check('added', await producer.describe(), { transactionState: 'Ongoing' });
    const late = producer.copy();
    await producer.end('commit');
    stage.check('late', await late.produce(topic, 'a=2'), { errorCode: 47 });
    stage.check('the next, at sequence 1', await producer.produce(topic, 'a=2', { baseSequence: 1 }), {
      errorCode: 45,
    });
    const older = await newProducer(stage, 'older');
    stage.check('the older protocol at 7', await older.producer.write(older.topic, 'a=1', { baseSequence: 7 }), OK);
  },

  async 'checks the epochs of a marker from WriteTxnMarkers'(stage) {
    const { topic, producer } = await newProducer(stage, 'older');
    await producer.init();
    await producer.write(topic, 'a=1');
    const mark = async (version: number, fields = {}, name = topic) => {
      const marker = {
        ...producer.identity,
        coordinatorEpoch: 5,
        topics: [{ name, partitionIndexes: [0] }],
        ...fields,
      };
      return (await stage.send(WriteTxnMarkers, version, { markers: [marker] })).markers[0].topics[0].partitions[0];
    };
    stage.check('an older producer epoch', await mark(1, { producerEpoch: 0 }), { errorCode: 47 });
    stage.check('the same, where it must rise', await mark(2, { transactionVersion: 2 }), { errorCode: 47 });
    stage.check('an unknown topic', await mark(1, {}, NO_TOPIC.name), { errorCode: 3 });
    stage.check('an abort', await mark(1), OK);
    stage.check('stable', await stableOffset(stage, topic), 2);
    stage.check('an older coordinator', await mark(1, { coordinatorEpoch: 4 }), { errorCode: 52 });
    stage.check('a repeat', await mark(2, { transactionVersion: 2 }), OK);
    stage.check('the log', await readBatches(stage, topic), '0:a=1 1:abort/1 2:abort/1');
  },

  async "describes a partition's producers"(stage) {
    for (const protocol of PROTOCOLS) {
      const { topic, producer } = await newProducer(stage, protocol);
      await stage.append(topic, batchOf('a=0'));
      await producer.write(topic, 'a=1 b=2', { timestamp: 5000 });
      stage.check(`${protocol}: open`, await producer.stateIn(topic), { lastSequence: 1, currentTxnStartOffset: 1 });
      await producer.end('commit');
      const { coordinatorEpoch, ...state } = await producer.stateIn(topic);
      stage.check('ended', state, { currentTxnStartOffset: -1 });
    }
    const names = [await stage.topic(), NO_TOPIC.name, 'no name'];
    stage.note(
      'none',
      await stage.send(DescribeProducers, 0, { topics: names.map((name) => ({ name, partitionIndexes: [0, 1] })) }),
    );
  },

  async 'lists transactions by state, producer, duration and pattern'(stage) {
    const [open, idle] = [await newProducer(stage, 'bumping'), await newProducer(stage, 'older')];
    await open.producer.write(open.topic, 'a=1');
    const producerIdFilters = [open.producer.producerId, idle.producer.producerId];
    const list = async (version: number, filters = {}) => {
      const { transactionStates, ...rest } = await until('every partition to load', async () => {
        const response = await stage.send(ListTransactions, version, { producerIdFilters, ...filters });
        return response.errorCode !== 14 && response;
      });
      return { ...rest, found: transactionStates.map((each) => `${each.transactionState}`).sort() };
    };
    for (const version of versionsOf(ListTransactions))
      stage.check(`v${version}`, await list(version), { found: ['Empty', 'Ongoing'] });
    stage.check('by state', await list(0, { stateFilters: ['Ongoing', 'Dead', 'ongoing'] }), { found: ['Ongoing'] });
    stage.check('by an unknown state', await list(0, { stateFilters: ['Odd'] }), { found: [] });
    stage.check('over an hour old', await list(1, { durationFilter: 3_600_000 }), { found: ['Empty'] });
    for (const pattern of ['', 's\\d+-t1', 't1', '('])
      stage.note(`like ${pattern}`, await list(2, { transactionalIdPattern: pattern }));
    stage.note('unknown ids', await stage.send(DescribeTransactions, 0, { transactionalIds: ['no-such-id', ''] }));
  },
};
