// Sends each version of each request as a user with no rights, as users who lack one, and as one with just enough.
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AddOffsetsToTxn } from '../../src/protocol/messages/add-offsets-to-txn.ts';
import { AddPartitionsToTxn } from '../../src/protocol/messages/add-partitions-to-txn.ts';
import { ConsumerGroupHeartbeat } from '../../src/protocol/messages/consumer-group-heartbeat.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { normalise, print } from '../scenarios/harness/normalise.ts';
import { versionsOf } from '../scenarios/harness/versions.ts';
import { ShareGroupRequests } from '../share/requests.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { type RightsCase, rightsCases, type World } from './least-rights.ts';
import { aclOf, addUser, grant, type Secured } from './secured.ts';

/** Kafka's coordinators take a while to load. */
function untilAccepted<T extends { errorCode: number }>(send: () => Promise<T>): Promise<T> {
  return until('a request to be accepted', async () => {
    const response = await send();
    return response.errorCode === ErrorCode.NONE ? response : undefined;
  });
}

export async function buildWorld(broker: BrokerProcess): Promise<World> {
  const create = (name: string) => broker.createTopic(name, { 'retention.ms': -1 });
  const ids = { t: await create('t'), written: await create('written'), doomed: await create('doomed') };
  await create('in-txn');
  await broker.append('t', batchOf('a=1'));
  await addUser(broker, 'carol');
  for (const keyType of [0, 1]) await untilAccepted(() => broker.send(FindCoordinator, 3, { keyType, key: 'g' }));

  const commit = { groupId: 'g', topics: [{ name: 't', partitions: [{ partitionIndex: 0, committedOffset: 1 }] }] };
  await untilAccepted(async () => (await broker.send(OffsetCommit, 8, commit)).topics[0].partitions[0]);
  const joining = { groupId: 'modern', memberId: 'm', rebalanceTimeoutMs: 30_000, subscribedTopicNames: ['t'] };
  await until('an assignment', async () => {
    const { assignment } = await broker.send(ConsumerGroupHeartbeat, 1, { ...joining, topicPartitions: [] });
    return assignment?.topicPartitions.length;
  });

  await new ShareGroupRequests(broker, 'shared').untilAssigned('m', ['t']);
  await untilAccepted(() => new ShareGroupRequests(broker, 'idle').alterStart('t', 0));

  const init = { transactionalId: 'open', transactionTimeoutMs: 900_000, producerId: -1, producerEpoch: -1 };
  const { producerId, producerEpoch } = await untilAccepted(() => broker.send(InitProducerId, 4, init));
  const open = { transactionalId: 'open', producerId, producerEpoch };
  await untilAccepted(() => broker.send(AddOffsetsToTxn, 3, { ...open, groupId: 'g' }));
  const transactions = [{ ...open, topics: [{ name: 'in-txn', partitions: [0] }] }];
  await untilAccepted(async () => {
    const [{ topicResults }] = (await broker.send(AddPartitionsToTxn, 4, { transactions })).resultsByTransaction;
    return { errorCode: topicResults[0].resultsByPartition[0].partitionErrorCode };
  });
  return { ids, open };
}

/** From none to all. */
function rightsToTry({ needs }: RightsCase): string[][] {
  const lackingOne = needs.length > 1 ? needs.map((lacking) => needs.filter((each) => each !== lacking)) : [];
  return [...(needs.length > 0 ? [[]] : []), ...lackingOne, [...needs]];
}

/** Also sorts every array, since Kafka's order is often that of a hash table. */
function without(hidden: readonly string[], value: unknown): unknown {
  if (Array.isArray(value))
    return value.map((item) => without(hidden, item)).sort((a, b) => (print(a) < print(b) ? -1 : 1));
  if (typeof value !== 'object' || value === null || Buffer.isBuffer(value)) return value;
  // An empty array, such as the configs that a user may not see, is kept.
  const kept = Object.entries(value).filter(([name, field]) => !hidden.includes(name) || field?.length === 0);
  return Object.fromEntries(kept.map(([name, field]) => [name, without(hidden, field)]));
}

export async function rightsTranscript(secured: Secured): Promise<{ text: string; apiNames: Set<string> }> {
  const { broker } = secured;
  const world = await buildWorld(broker);
  const cases = rightsCases(world);
  const users = [...new Set(cases.flatMap(rightsToTry).map(String))];
  const userWith = (rights: string[]) => `u${users.indexOf(String(rights))}`;
  const acls = cases.flatMap(rightsToTry).flatMap((rights) => rights.map((words) => aclOf(userWith(rights), words)));
  await grant(broker, [...acls, aclOf('fixed', 'Read Group g')]);

  const { clusterId } = await broker.send(Metadata, 12, { topics: [] });
  const aliases = new Map<unknown, string>([
    [clusterId, 'the cluster'],
    [broker.directory, 'the log directory'],
    [secured.portOf('SASL_PLAINTEXT'), 'the port'],
    ...Object.entries(world.ids).map(([name, id]) => [id, `id of ${name}`] as const),
  ]);
  const lines: string[] = [];
  for (const each of cases) {
    const { api, label, body, from = 0, to = Infinity, hides = [] } = each;
    lines.push('', `# ${api.name} ${label}`.trim());
    for (const rights of rightsToTry(each)) {
      const client = await secured.as(userWith(rights));
      lines.push(`With ${rights.join(', ') || 'no rights'}:`);
      let previous = '';
      for (const version of versionsOf(api).filter((version) => version >= from && version <= to)) {
        const response = print(normalise(without(hides, await client.send(api, version, body(version))), aliases));
        if (response !== previous) lines.push(`  from v${version}: ${response}`);
        previous = response;
      }
      client.close();
    }
  }
  return { text: `${lines.slice(1).join('\n')}\n`, apiNames: new Set(cases.map(({ api }) => api.name)) };
}
