import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { batchOf, splitBatches } from '../support/wire-batches.ts';
import type { Scenarios, Stage } from './harness/stage.ts';

/** A consumer of one topic. Each fetch gives `partition:high watermark:batches` for what the response names. */
function consumerOf(stage: Stage, topic: string, version: number) {
  const name = { topic, topicId: stage.idOf(topic) };
  const session = { sessionId: 0, sessionEpoch: 0 };
  async function fetch(offsets: Record<number, number> = {}, { forget = [] as number[], ...fields } = {}) {
    const partitions = Object.entries(offsets).map(([partition, fetchOffset]) => {
      return { partition: Number(partition), fetchOffset, partitionMaxBytes: 1 << 20 };
    });
    const response = await stage.send(Fetch, version, {
      ...session,
      minBytes: 1,
      topics: partitions.length > 0 ? [{ ...name, partitions }] : [],
      forgottenTopicsData: forget.length > 0 ? [{ ...name, partitions: forget }] : [],
      ...fields,
    });
    if (response.errorCode !== 0) return `error ${response.errorCode}`;
    session.sessionId = response.sessionId;
    session.sessionEpoch++;
    const responses = response.responses.flatMap((each) => each.partitions);
    return responses
      .map(({ partitionIndex, errorCode, highWatermark, records }) =>
        errorCode
          ? `${partitionIndex}:error ${errorCode}`
          : `${partitionIndex}:${highWatermark}:${splitBatches(records).length}`,
      )
      .join(' ');
  }
  const write = (partition: number) => stage.produce(topic, batchOf('a=1', 1000), { partition });
  return { session, fetch, write };
}

export const fetchSessions: Scenarios = {
  async 'names only the partitions that have changed, by name and by id'(stage) {
    for (const version of [7, 12, 18]) {
      const topic = await stage.topic({}, 3);
      const { session, fetch, write } = consumerOf(stage, topic, version);
      stage.check(`v${version} opens`, await fetch({ 0: 0, 1: 0 }), '0:0:0 1:0:0');
      stage.check('it has an id', session.sessionId !== 0, true);
      stage.check('nothing new', await fetch(), '');
      await write(1);
      stage.check('a record', await fetch(), '1:1:1');
      stage.check('the same offset again', await fetch(), '1:1:1');
      stage.check('caught up', await fetch({ 1: 1 }), '');
      stage.check('one more partition', await fetch({ 2: 0 }), '2:0:0');
      await write(0);
      stage.check('a forgotten one', await fetch({}, { forget: [0] }), '');
      stage.check('past the end', await fetch({ 2: 5 }), '2:error 1');
      stage.check('mended', await fetch({ 2: 0 }), '2:0:0');
    }
  },

  async 'wakes a session for a partition that its request does not name'(stage) {
    const topic = await stage.topic({}, 2);
    const { fetch } = consumerOf(stage, topic, 12);
    await fetch({ 0: 0, 1: 0 });
    await fetch();
    const waiting = fetch({}, { maxWaitMs: 60_000 });
    await stage.broker.produce(topic, batchOf('a=1', 1000), { partition: 1 });
    stage.check('answer', await waiting, '1:1:1');
  },

  async 'takes turns among partitions that cannot all fit a response'(stage) {
    const { fetch, write } = consumerOf(stage, await stage.topic({}, 3), 12);
    await fetch({ 0: 0, 1: 0, 2: 0 });
    for (const partition of [0, 1, 2]) await write(partition);
    stage.check('first', await fetch({}, { maxBytes: 1 }), '0:1:1 1:1:0 2:1:0');
    for (const partition of [1, 2, 0]) stage.check('next', await fetch({}, { maxBytes: 1 }), `${partition}:1:1`);
  },

  async 'refuses a session that is unknown, out of step, emptied or closed'(stage) {
    const topic = await stage.topic();
    const { session, fetch } = consumerOf(stage, topic, 12);
    stage.check('unknown', await fetch({ 0: 0 }, { sessionId: 12_345, sessionEpoch: 1 }), 'error 70');
    await fetch({ 0: 0 });
    stage.check('out of step', await fetch({}, { sessionEpoch: 7 }), 'error 71');
    stage.check('with ids', await consumerOf(stage, topic, 13).fetch({}, session), 'error 106');
    stage.check('in step', await fetch(), '');
    const closed = { ...session };
    stage.check('closing', await fetch({ 0: 0 }, { sessionEpoch: -1 }), '0:0:0');
    stage.check('no id', session.sessionId, 0);
    stage.check('closed', await fetch({}, closed), 'error 70');

    await fetch({ 0: 0 }, { sessionEpoch: 0 });
    stage.check('emptying', await fetch({}, { sessionEpoch: 1, forget: [0] }), '');
    stage.check('no id', session.sessionId, 0);
  },
};
