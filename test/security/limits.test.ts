import { expect, onTestFinished, test } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { ConnectionQuotas } from '../../src/network/connection-quotas.ts';
import { connect } from '../../src/network/outbound-connection.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { JoinGroup } from '../../src/protocol/messages/join-group.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { entityKey, Quotas } from '../../src/security/quotas.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { fetchBody, produceBody, type Settings } from '../support/broker-requests.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { batchOfSize } from '../support/wire-batches.ts';
import { quotaOf } from './quotas-transcript.ts';

async function started(settings: Settings = {}) {
  const broker = await startKlamm({ settings });
  onTestFinished(() => broker.close());
  return broker;
}

test('connections are limited by address and in all, and one that was never used gives way', async () => {
  const file = new Map([
    ['max.connections', '4'],
    ['max.connections.per.ip', '1'],
    ['max.connections.per.ip.overrides', '[0:0:0:0:0:0:0:1]:2,10.0.0.9:0'],
  ]);
  const clock = new ManualClock();
  const config = resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file });
  const connectionQuotas = new ConnectionQuotas({ config, machine: { clock } } as never);
  const closed: string[] = [];
  const take = (address: string) => connectionQuotas.take(address, () => closed.push(address));
  const taken = ['a', 'a', '10.0.0.9', '::1', '::1', '::1', 'b', 'c'].map(take);
  expect(taken.map((slot) => (typeof slot === 'string' ? slot.split('Raise ')[1] : 'seated'))).toEqual(
    ['seated', 'per.ip', 'per.ip', 'seated', 'seated', 'per.ip', 'seated', ''].map((outcome) =>
      outcome === 'seated' ? outcome : ['max.connections', outcome].filter(Boolean).join('.'),
    ),
  );
  for (const slot of taken.slice(0, 5)) if (typeof slot !== 'string') connectionQuotas.prove(slot);
  await clock.advance(3000);
  expect([typeof take('c'), typeof take('d'), closed]).toEqual(['object', 'string', ['b']]);
});

test("clients cannot create partitions beyond the limit, but the coordinators' topics are still made", async () => {
  const broker = await started({ 'klamm.max.partitions': 3, 'offsets.topic.num.partitions': 2 });
  await broker.createTopic('t', {}, 2);
  await expect(broker.createTopic('u', {}, 2)).rejects.toThrow('klamm.max.partitions');
  const grow = async (count: number) =>
    (await broker.send(CreatePartitions, 3, { topics: [{ name: 't', count, assignments: null }] })).results[0]
      .errorCode;
  expect([await grow(4), await grow(3)]).toEqual([ErrorCode.POLICY_VIOLATION, ErrorCode.NONE]);
  expect((await broker.send(FindCoordinator, 3, { key: 'g' })).errorCode).toBe(ErrorCode.NONE);
});

test('a request may have more elements only as the broker has more partitions', async () => {
  const broker = await started();
  const ask = async (count: number) => {
    const topics = Array(count).fill({ name: 't' });
    return (await broker.connect()).send(Metadata, 1, { topics }).then(
      () => 'answered',
      () => 'closed',
    );
  };
  await broker.createTopic('t', {}, 2);
  expect([await ask(150_008), await ask(150_009)]).toEqual(['answered', 'closed']);
  expect(broker.output()).toContain('more than 150008 elements');
});

test('a client over its quota is told to pause and is not served sooner, after a restart too, while others are', async () => {
  const broker = await started({ 'quota.window.num': 2 });
  await broker.createTopic('t');
  const entries = [
    quotaOf({ 'client-id': 'writer' }, 100_000),
    quotaOf({ 'client-id': 'reader' }, 100_000, 'consumer_byte_rate'),
  ];
  await broker.send(AlterClientQuotas, 1, { entries });
  await broker.restart();
  const batch = batchOfSize(150_000);
  for (const clientId of ['writer', 'reader']) {
    const client = await connect({ host: HOST, port: broker.port }, { clientId });
    const ask = (on = client) =>
      clientId === 'writer' ? on.send(Produce, 9, produceBody('t', batch)) : on.send(Fetch, 12, fetchBody('t', 0));
    const startMs = performance.now();
    // The reader asks for more, and is given no more than its burst, or one batch.
    expect(Math.round((await ask()).throttleTimeMs / 100)).toBe(5);
    expect((await ask(broker.client)).throttleTimeMs).toBe(0);
    await ask();
    expect(performance.now() - startMs).toBeGreaterThan(490);
    client.close();
  }
});

test('rates of time, mutations and connections recover as the clock goes on', async () => {
  const entries = [
    quotaOf({ user: null }, 5, 'request_percentage'),
    quotaOf({ 'client-id': null }, 2, 'controller_mutation_rate'),
    quotaOf({ ip: '0:0:0:0:0:0:0:1' }, 1, 'connection_creation_rate'),
  ];
  const stored = entries.map(({ entity, ops: [{ key, value }] }) => ({ entity, values: new Map([[key, value]]) }));
  const source = { quotasVersion: 1, quotas: new Map(stored.map((quota) => [entityKey(quota.entity), quota])) };
  const clock = new ManualClock();
  const quotas = new Quotas(source, { quotaWindowCount: 11, quotaWindowMs: 1000, mutationBurstSeconds: 11 }, clock);
  const [time, mutations] = ['request_percentage', 'controller_mutation_rate'].flatMap(
    (key) => quotas.allowanceOf(key, 'u', 'c') ?? [],
  );
  // 5% of ten seconds is 500 ms.
  expect([500, 25, 500].map((spentMs) => quotas.recordTime(time, spentMs))).toEqual([0, 500, 1000]);
  expect([22, 8].map((count) => quotas.recordMutations(mutations, count))).toEqual([0, 4000]);
  const admitted = (address: string) => Array.from({ length: 50 }).filter(() => !quotas.recordConnection(address));
  expect([admitted('::1').length, admitted('::2').length]).toEqual([10, 50]);
  await clock.advance(11_000);
  expect([quotas.recordTime(time, 0), quotas.recordMutations(mutations, 15), admitted('::1').length]).toEqual([
    0, 500, 10,
  ]);
});

test('a quota for a host name is rejected, and a client over its share of time holds up no stop', async () => {
  const broker = await started({ 'quota.window.size.seconds': 3600 });
  const entries = [
    quotaOf({ ip: 'localhost' }, 1, 'connection_creation_rate'),
    quotaOf({ user: null }, 1e-9, 'request_percentage'),
  ];
  const [byName, byTime] = (await broker.send(AlterClientQuotas, 1, { entries })).entries;
  expect([byName.errorMessage, byTime.errorCode]).toEqual([expect.stringContaining('not a valid IP address'), 0]);
  await broker.send(Metadata, 12, { topics: [] });
  expect((await broker.send(Metadata, 12, { topics: [] })).throttleTimeMs).toBe(3_600_000);
  expect(await broker.stop()).toBe(0);
});

test("a client's text forges no line of the log and no metric", async () => {
  const broker = await started({ 'offsets.topic.num.partitions': 1, 'group.min.session.timeout.ms': 1 });
  await broker.createTopic('t');
  const text = 'x"} 1\nforged 1\u001b[2J\u009b\u2028';
  const client = await connect({ host: HOST, port: broker.port }, { clientId: text });
  await client.send(FindCoordinator, 3, { key: text });
  await client.send(OffsetCommit, 8, { groupId: text, topics: [{ name: 't', partitions: [{ committedOffset: 0 }] }] });
  const protocols = [{ name: text, metadata: Buffer.of() }];
  await client.send(JoinGroup, 3, {
    groupId: text,
    sessionTimeoutMs: 1,
    rebalanceTimeoutMs: 1,
    protocolType: text,
    protocols,
  });
  for (const name of ['../escape', '..', 'a/b', text])
    await expect(broker.createTopic(name)).rejects.toThrow('error 17');
  const metrics = await (await fetch(`${/"url":"([^"]+)"/.exec(broker.output())?.[1]}/metrics`)).text();
  client.close();
  expect(metrics).toContain('forged');
  for (const shown of [metrics, broker.output()]) expect(shown).not.toMatch(/^forged|[^\P{Cc}\n]|\u2028/mu);
});
