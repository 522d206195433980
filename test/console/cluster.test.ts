// What the pages are told in a cluster where one broker does not know the others' questions.

import { expect, test } from 'vitest';
import { brokers, history, report } from '../../src/http/console/on-broker.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import { batchOf } from '../support/wire-batches.ts';

test('a broker of an earlier release is named on every page that lacks it', async () => {
  const { one, two } = await WholeCluster.start({});
  await one.append('t', batchOf('k=v'));
  // An earlier release closes the connection of a request that it does not know.
  one.broker.answer = async () => new Error('not served') as never;
  const query = new URLSearchParams({ topic: 't', set: 'retention.ms=1', at: '0' });
  const call = {
    broker: two.broker,
    rights: undefined,
    query,
    body: {},
    signal: new AbortController().signal,
  } as never;
  const named = /Broker 1 hung up on the question, as an earlier release does/;
  for (const name of ['home', 'doctor', 'topic', 'partition', 'groups', 'preview', 'search'] as const)
    expect(JSON.stringify(await report(name, call)), name).toMatch(named);
  await expect(report('records', call)).rejects.toThrow(named);
  expect((await history(call)).caveats).toEqual([expect.stringMatching(named)]);
  const lines = (await brokers(call)).brokers.map(({ id, absence, state }) => [id, absence, state !== null]);
  expect(lines).toEqual([
    [1, expect.stringContaining('earlier release'), false],
    [2, null, true],
    [3, null, true],
  ]);
});
