import { authenticate, connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeClientQuotas } from '../../src/protocol/messages/describe-client-quotas.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { print } from '../scenarios/harness/normalise.ts';
import { HOST } from '../support/broker-process.ts';
import { produceBody } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOfSize } from '../support/wire-batches.ts';
import { aclOf, grant, PASSWORD, type Secured } from './secured.ts';
import type { Note } from './semantics-transcript.ts';

/** A null name is the default. */
export function quotaOf(names: Record<string, string | null>, value: number, key = 'producer_byte_rate') {
  const entity = Object.entries(names).map(([entityType, entityName]) => ({ entityType, entityName }));
  return { entity, ops: [{ key, value, remove: false }] };
}

export async function quotas(secured: Secured, note: Note) {
  const { broker } = secured;
  const alter = async (entry: ReturnType<typeof quotaOf>) =>
    (await broker.send(AlterClientQuotas, 1, { entries: [entry] })).entries[0].errorCode;
  const faulty = [
    quotaOf({}, 1),
    quotaOf({ user: '' }, 1),
    quotaOf({ group: 'g' }, 1),
    quotaOf({ ip: null, user: 'a' }, 1),
    quotaOf({ ip: null }, 1),
    quotaOf({ user: 'a' }, 0),
    quotaOf({ user: 'a' }, 1.5),
    quotaOf({ user: 'a' }, 1, 'nonsense'),
  ];
  for (const entry of faulty) note(`setting ${print(entry)}`, await alter(entry));

  await broker.createTopic('metered');
  await grant(broker, [aclOf('*', 'Write Topic metered')]);
  const rates: Record<string, string | null>[] = [
    { user: 'u1', 'client-id': 'a' },
    { user: 'u1', 'client-id': null },
    { user: 'u2' },
    { user: null, 'client-id': 'a' },
    { 'client-id': 'b' },
    { 'client-id': null },
  ];
  for (const [at, names] of rates.entries()) await alter(quotaOf(names, 100 * 2 ** at));
  await broker.catchUp();
  // The pause that one write earns tells which quota applied, and whose bytes were counted with it.
  for (const sender of ['u1 a', 'u1 b', 'u1 c', 'u2 a', 'u2 b', 'u3 a', 'u4 a', 'u3 b', 'u4 b', 'u3 c', 'u3 d']) {
    const [user, clientId] = sender.split(' ');
    const client = await connect({ host: HOST, port: secured.portOf('SASL_PLAINTEXT') }, { clientId });
    await authenticate(client, { mechanism: 'PLAIN', user, password: PASSWORD });
    const { throttleTimeMs } = await client.send(Produce, 9, produceBody('metered', batchOfSize(640_000)));
    note(`640 kB from ${sender} earn a pause of about`, `${100 * Math.round((throttleTimeMs + 10_000) / 100_000)} s`);
    client.close();
  }

  const filters = [
    [{ entityType: 'user', matchType: 0, match: 'u1' }],
    [{ entityType: 'user', matchType: 1, match: null }],
    [{ entityType: 'client-id', matchType: 2, match: null }],
    [{ entityType: 'user', matchType: 0, match: null }],
    [{ entityType: 'group', matchType: 2, match: null }],
  ];
  for (const components of filters) {
    for (const strict of [false, true]) {
      const { errorCode, entries } = await broker.send(DescribeClientQuotas, 1, { components, strict });
      const found = entries?.map(({ values }) => values[0].value).sort((a, b) => a - b);
      note(`quotas found by ${print({ components, strict })}`, [errorCode, found]);
    }
  }
}

async function setQuota({ broker }: Secured, entry: ReturnType<typeof quotaOf>) {
  const [{ errorCode, errorMessage }] = (await broker.send(AlterClientQuotas, 1, { entries: [entry] })).entries;
  await broker.catchUp();
  return [errorCode, errorMessage];
}

/** Each request has a new connection, since a pause would hold up the next. */
async function askAs<T>({ broker }: Secured, clientId: string, ask: (client: OutboundConnection) => Promise<T>) {
  const client = await connect({ host: HOST, port: broker.port }, { clientId });
  return ask(client).finally(() => client.close());
}

type Outcomes = Partial<Record<'topics' | 'results' | 'responses', { errorCode: number }[]>>;

export async function mutationQuota(secured: Secured, note: Note) {
  // Each client id starts with 0.011 partitions to spend, and earns one in 1,000 s.
  await setQuota(secured, quotaOf({ 'client-id': null }, 0.001, 'controller_mutation_rate'));
  const tell = async (
    label: string,
    clientId: string,
    ask: (client: OutboundConnection) => Promise<{ throttleTimeMs: number } & Outcomes>,
  ) => {
    const { throttleTimeMs, topics, results, responses } = await askAs(secured, clientId, ask);
    const outcomes = (topics ?? results ?? responses ?? []).map(({ errorCode }) => errorCode);
    note(label, `${outcomes.sort().join(', ')}; a pause for ${Math.round(throttleTimeMs / 1e6)} partitions`);
  };
  const create =
    (version: number, names: string[], validateOnly = false) =>
    (client: OutboundConnection) => {
      const topics = names.map((name) => ({ name, numPartitions: 2, replicationFactor: 1 }));
      return client.send(CreateTopics, version, { topics, validateOnly, timeoutMs: 30_000 });
    };
  const grow = (version: number, count: number) => (client: OutboundConnection) =>
    client.send(CreatePartitions, version, { topics: [{ name: 'm1', count, assignments: null }], timeoutMs: 30_000 });
  const remove = (version: number, name: string) => (client: OutboundConnection) =>
    client.send(DeleteTopics, version, { topicNames: [name], timeoutMs: 30_000 });

  await tell('the first creation', 'm', create(6, ['m1']));
  await tell('the second', 'm', create(6, ['m2']));
  await tell('one of a topic that exists', 'm', create(6, ['m1']));
  await tell('one in version 5', 'm', create(5, ['m2']));
  await tell('growth', 'm', grow(3, 5));
  await tell('growth in version 2', 'm', grow(2, 5));
  await tell('a deletion', 'm', remove(5, 'm1'));
  await tell('a deletion in version 4', 'm', remove(4, 'm1'));
  await tell('two topics from another client', 'n', create(6, ['n1', 'n2']));
  await tell('a creation that is only validated', 'o', create(6, ['o1'], true));
  await tell('a real one after it', 'o', create(6, ['o1']));
  const find = (name: string) => (client: OutboundConnection) =>
    client.send(Metadata, 12, { topics: [{ name }], allowAutoTopicCreation: true });
  await tell('an automatic creation beyond the quota', 'm', find('m3'));
  await askAs(secured, 'p', find('p1'));
  await until('the topic', async () => (await askAs(secured, 'p', find('p1'))).topics[0].errorCode === 0);
  await tell('that topic a moment later', 'm', find('m3'));
  await tell('a creation after an automatic one', 'p', create(6, ['p2']));
  await setQuota(secured, removal(quotaOf({ 'client-id': null }, 0, 'controller_mutation_rate')));
  await tell('a creation once the quota is removed', 'm', create(6, ['m4']));
}

const removal = ({ entity, ops: [op] }: ReturnType<typeof quotaOf>) => ({ entity, ops: [{ ...op, remove: true }] });

export async function requestQuota(secured: Secured, note: Note) {
  note('setting it', await setQuota(secured, quotaOf({ 'client-id': 'busy' }, 0.000_001, 'request_percentage')));
  const ask = (client: OutboundConnection) => client.send(Metadata, 12, { topics: [] });
  await askAs(secured, 'busy', ask);
  await askAs(secured, 'busy', async (client) => {
    const startMs = performance.now();
    note('the pause after one request', (await ask(client)).throttleTimeMs);
    note("another client's pause", (await askAs(secured, 'idle', ask)).throttleTimeMs);
    note('the pause with ApiVersions', (await client.send(ApiVersions, 2, {})).throttleTimeMs);
    note('that response waited for the pause', performance.now() - startMs > 990);
  });
}

export async function connectionQuota(secured: Secured, note: Note) {
  const rate = (ip: string | null, value: number) => quotaOf({ ip }, value, 'connection_creation_rate');
  const faulty = [
    rate(null, 1.5),
    rate(null, 0),
    rate(null, 2 ** 31),
    quotaOf({ user: 'a' }, 1, 'connection_creation_rate'),
    quotaOf({ ip: null }, 1, 'request_percentage'),
  ];
  for (const entry of faulty) note(`setting ${print(entry)}`, await setQuota(secured, entry));
  const burst = async () => {
    const outcomes = Array.from({ length: 16 }, async () => {
      const startMs = performance.now();
      const asked = askAs(secured, 'c', (client) => client.send(Metadata, 12, { topics: [] }));
      return asked.then(
        () => 'served',
        () => (performance.now() - startMs > 500 ? 'held and closed' : 'closed'),
      );
    });
    const all = await Promise.all(outcomes);
    return [...new Set(all)].sort().map((outcome) => `${all.filter((each) => each === outcome).length} ${outcome}`);
  };
  await setQuota(secured, rate(null, 1));
  note('16 connections at a default of one a second', await burst());
  await setQuota(secured, rate(`::ffff:${HOST}`, 1000));
  note('with a rate for the address, in another spelling', await burst());
  await setQuota(secured, removal(rate(null, 0)));
}
