// The longest that one request keeps other clients waiting: the widest of each type, and those with large responses.
import assert from 'node:assert/strict';
import type { Api, RequestBodyOf } from '../../src/protocol/api.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { ConsumerGroupDescribe } from '../../src/protocol/messages/consumer-group-describe.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteAcls } from '../../src/protocol/messages/delete-acls.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeClientQuotas } from '../../src/protocol/messages/describe-client-quotas.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { DescribeUserScramCredentials } from '../../src/protocol/messages/describe-user-scram-credentials.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { ListTransactions } from '../../src/protocol/messages/list-transactions.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { ShareGroupDescribe } from '../../src/protocol/messages/share-group-describe.ts';
import { ShareGroupHeartbeat } from '../../src/protocol/messages/share-group-heartbeat.ts';
import { USUAL_ELEMENTS_PER_MESSAGE } from '../../src/protocol/reader.ts';
import { Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { GroupRequests, SESSION_MS } from '../../test/groups/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { until } from '../../test/support/until.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { longestStretchMs } from '../stalls/stretch.ts';
import { type Topic, times, widestOf } from '../stalls/widest.ts';
import { formatCount } from '../units.ts';

const UNIT = 'ms of the event loop';
const PER_TOPIC = 10;
const MEMBERS = 2000;
const CONNECTIONS = 100;
const ANY = 1;
const TRANSACTION_KEY = 1;
const SETTINGS = {
  'group.share.max.size': 1000,
  'group.consumer.session.timeout.ms': SESSION_MS,
  'group.consumer.max.session.timeout.ms': SESSION_MS,
};
const WITH_ACLS = {
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'allow.everyone.if.no.acl.found': true,
};

/** Sends requests, and keeps a figure for each. */
class Survey {
  readonly figures: Figure[] = [];
  readonly broker: BrokerProcess;

  constructor(broker: BrokerProcess) {
    this.broker = broker;
  }

  async during(title: string, work: () => Promise<unknown>) {
    this.figures.push({ title, unit: UNIT, value: await longestStretchMs(this.broker, work) });
  }

  /** The response is left undecoded, since this process must stay free for the other client. */
  async send<A extends Api>(api: A, what: string, body: RequestBodyOf<A>) {
    const [connection, request] = [await this.broker.connect(), encodeRequest(api, api.maxVersion, body, 0)];
    let response: Buffer = Buffer.alloc(0);
    await this.during(`${api.name}: ${what}`, async () => {
      response = await connection.exchange(request);
    });
    connection.close();
    return response;
  }

  /** The response must have at least a few bytes for each thing that it is to list. */
  async list<A extends Api>(api: A, count: number, what: string, body: RequestBodyOf<A>) {
    const { length } = await this.send(api, `${formatCount(count)} ${what}`, body);
    assert(length > 3 * count, `${api.name} did not list the ${what}`);
  }

  async createTopics(count: number): Promise<Topic[]> {
    const topics = times(count, (at) => ({ name: `topic-${at}`, numPartitions: PER_TOPIC, replicationFactor: 1 }));
    const what = `${formatCount(count * PER_TOPIC)} new partitions`;
    const response = await this.send(CreateTopics, what, { topics, timeoutMs: SESSION_MS });
    const created = decodeResponse(CreateTopics, CreateTopics.maxVersion, response).topics;
    assert(
      created.every(({ errorCode }) => !errorCode),
      'A topic was rejected',
    );
    return created.map(({ name, topicId }) => ({ name, topicId, partitionCount: PER_TOPIC }));
  }
}

function survey(name: string, settings: object, run: (survey: Survey, of: (count: number) => number) => Promise<void>) {
  const line: Line = {
    name,
    only: 'klamm',
    runs: 1,
    ownBroker: () => ({ ...SETTINGS, ...settings }),
    async measure(broker, scale) {
      const made = new Survey(broker);
      await run(made, (count) => Math.ceil(count * scale));
      return made.figures;
    },
  };
  return line;
}

/** Runs `step` for each number, over many connections. */
async function overConnections(
  broker: BrokerProcess,
  count: number,
  step: (link: BrokerProcess['client'], at: number) => Promise<unknown>,
) {
  const links = await Promise.all(times(CONNECTIONS, () => broker.connect()));
  await Promise.all(
    links.map(async (link, first) => {
      for (let at = first; at < count; at += CONNECTIONS) await step(link, at);
      link.close();
    }),
  );
}

/** Of the requests that fill one array or another, each type of request gets the figure of the worst. */
const widest = survey('widest', {}, async (survey, of) => {
  const { broker, figures } = survey;
  const topics = await survey.createTopics(of(900));
  const partitionCount = topics.length * PER_TOPIC;
  await new GroupRequests(broker, 'first').ready();
  const partitionData = times(PER_TOPIC, (index) => ({ index, records: eventBatch(1, 100) }));
  const topicData = topics.map(({ topicId }) => ({ topicId, partitionData }));
  await survey.list(Produce, partitionCount, 'first batches', { acks: 1, topicData });
  await survey.list(Metadata, partitionCount, 'partitions', { topics: null });
  await survey.list(DescribeLogDirs, partitionCount, 'partitions', { topics: null });
  await survey.list(ElectLeaders, topics.length, 'topics', { topicPartitions: null });
  await survey.list(DescribeConfigs, topics.length, 'topics, with synonyms and documentation', {
    resources: topics.map(({ name }) => ({
      resourceType: Resource.Topic,
      resourceName: name,
      configurationKeys: null,
    })),
    includeSynonyms: true,
    includeDocumentation: true,
  });
  const apis = [...API_TABLE.values()].map(({ api }) => api).filter((api) => !api.isOwn && api !== DeleteTopics);
  for (const api of [...apis, DeleteTopics]) {
    const first = figures.length;
    for (const { what, body } of widestOf(api, of(USUAL_ELEMENTS_PER_MESSAGE), topics))
      await survey.send(api, what, body());
    const own = figures.splice(first);
    for (const kind of ['all', 'unknown']) {
      const values = own.flatMap(({ title, value }) => (title.includes(`: ${kind} `) ? value : []));
      const title = `${api.name}: ${kind === 'all' ? 'for all topics' : 'filled with unknown items'}`;
      if (values.length > 0) figures.push({ title, unit: UNIT, value: Math.max(...values) });
    }
  }
});

const access = survey('access', WITH_ACLS, async (survey, of) => {
  const { broker } = survey;
  const [perRequest, userCount] = [of(10_000), of(50_000)];
  const aclsOf = (team: number) => ({
    creations: times(perRequest, (at) => ({
      resourceType: Resource.Topic,
      resourceName: `team-${team}-${at}`,
      resourcePatternType: Pattern.literal,
      principal: `User:team-${team}`,
      host: '*',
      operation: Operation.Read,
      permissionType: Permission.allow,
    })),
  });
  for (let team = 1; team < 20; team++) await broker.send(CreateAcls, 3, aclsOf(team));
  await survey.list(CreateAcls, perRequest, 'ACLs', aclsOf(0));
  const any = { resourceTypeFilter: ANY, patternTypeFilter: ANY, operation: ANY, permissionType: ANY };
  const filter = { ...any, resourceNameFilter: null, principalFilter: null, hostFilter: null };
  await survey.list(DescribeAcls, 20 * perRequest, 'ACLs', filter);
  await survey.send(DeleteAcls, '100 filters', { filters: times(100, (at) => ({ ...filter, hostFilter: `${at}` })) });
  await survey.list(DeleteAcls, perRequest, 'ACLs', { filters: [{ ...filter, principalFilter: 'User:team-0' }] });

  const secret = { mechanism: 1, iterations: 4096, salt: Buffer.alloc(16), saltedPassword: Buffer.alloc(32) };
  const usersOf = (part: number) => ({ upsertions: times(userCount, (at) => ({ ...secret, name: `${part}-${at}` })) });
  await broker.send(AlterUserScramCredentials, 0, usersOf(0));
  await survey.list(AlterUserScramCredentials, userCount, 'users', usersOf(1));
  await survey.list(DescribeUserScramCredentials, 2 * userCount, 'users', { users: null });

  const ops = [{ key: 'producer_byte_rate', value: 1e9 }];
  const quotasOf = (part: number) => ({
    entries: times(userCount, (at) => ({ entity: [{ entityType: 'user', entityName: `${part}-${at}` }], ops })),
  });
  await broker.send(AlterClientQuotas, 1, quotasOf(0));
  await survey.list(AlterClientQuotas, userCount, 'quotas', quotasOf(1));
  await survey.list(DescribeClientQuotas, 2 * userCount, 'quotas', {});
});

const coordinators = survey('coordinators', {}, async (survey, of) => {
  const { broker } = survey;
  const [count, memberCount] = [of(99_000), of(MEMBERS)];
  const names = times(20, (at) => `t${at}`);
  for (const name of names) await broker.createTopic(name, {}, of(200));
  await new GroupRequests(broker, 'first').ready();
  const numPartitions = of(9999);
  await survey.send(CreateTopics, `one topic of ${formatCount(numPartitions)} partitions`, {
    topics: [{ name: 'wide', numPartitions, replicationFactor: 1 }],
    timeoutMs: SESSION_MS,
  });
  await broker.untilLeading('wide', numPartitions);

  const enterShares = async (link: BrokerProcess['client'], at: number) => {
    const request = { groupId: 'shares', memberId: `member-${at}`, subscribedTopicNames: names };
    const { errorCode, assignment } = await link.send(ShareGroupHeartbeat, 1, request);
    assert.equal(errorCode, 0);
    return assignment?.topicPartitions.length;
  };
  const shareCount = Math.min(memberCount, SETTINGS['group.share.max.size']);
  await survey.during(`ShareGroupHeartbeat: ${formatCount(shareCount)} members join`, async () => {
    await overConnections(broker, shareCount, enterShares);
    await until('an assignment for the last member', () => enterShares(broker.client, shareCount - 1));
  });
  await survey.list(ShareGroupDescribe, shareCount, 'members', { groupIds: ['shares'] });

  const enter = (link: BrokerProcess['client'], at: number) => new GroupRequests(link, 'big').enter(`m${at}`, names);
  await survey.during(`ConsumerGroupHeartbeat: ${formatCount(memberCount)} members join`, async () => {
    await overConnections(broker, memberCount, enter);
    await until('an assignment for all', async () => (await enter(broker.client, 0)).memberEpoch > memberCount);
  });
  await survey.list(ConsumerGroupDescribe, memberCount, 'members', { groupIds: ['big'] });

  await overConnections(broker, count, (link, at) => new GroupRequests(link, `group-${at}`).commit('t0', 1));
  await survey.list(ListGroups, count, 'groups', {});
  await broker.send(FindCoordinator, 3, { key: 'id', keyType: TRANSACTION_KEY });
  await overConnections(broker, count, (link, at) =>
    link.send(InitProducerId, 4, { transactionalId: `id-${at}`, transactionTimeoutMs: SESSION_MS }),
  );
  await survey.list(ListTransactions, count, 'transactional ids', {});
});

export const stalls: Group = { name: 'stalls', lines: [widest, access, coordinators] };
