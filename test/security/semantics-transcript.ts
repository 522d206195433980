// How ACLs combine, how they and users are managed, and what a login that goes wrong is told.

import { setTimeout as sleep } from 'node:timers/promises';
import { PASSWORD_MECHANISMS, type PasswordMechanism } from '../../src/config/definitions/security.ts';
import { authenticate, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { ConsumerGroupHeartbeat } from '../../src/protocol/messages/consumer-group-heartbeat.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { DeleteAcls } from '../../src/protocol/messages/delete-acls.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeTopicPartitions } from '../../src/protocol/messages/describe-topic-partitions.ts';
import { DescribeUserScramCredentials } from '../../src/protocol/messages/describe-user-scram-credentials.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../src/protocol/messages/sasl-handshake.ts';
import { Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';
import { prove } from '../../src/security/client-security.ts';
import { print } from '../scenarios/harness/normalise.ts';
import { issue } from '../support/certificates.ts';
import { seededRandom } from '../support/random.ts';
import { until } from '../support/until.ts';
import { connectionQuota, mutationQuota, quotas, requestQuota } from './quotas-transcript.ts';
import {
  aclOf,
  addUser,
  credentialFor,
  grant,
  type ListenerName,
  PASSWORD,
  REAUTH_MS,
  type Secured,
} from './secured.ts';

export type Note = (label: string, response: unknown) => void;

const FIRST_RANDOM_USER = 200;
const RANDOM_USER_COUNT = 60;
const EVERY_ACL = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
const NO_NAMES = { resourceNameFilter: null, principalFilter: null, hostFilter: null };

const stateOf = (client: OutboundConnection) =>
  client.send(Metadata, 12, { topics: [] }).then(
    () => 'served',
    () => 'closed',
  );

/** The operations that the client may do on each topic, as bits, or `-` if it may not even describe it. */
async function operationsOn(client: OutboundConnection, names: readonly string[]): Promise<string> {
  const { topics } = await client.send(DescribeTopicPartitions, 0, { topics: names.map((name) => ({ name })) });
  const bits = names.map((name) => topics.find((topic) => topic.name === name)?.topicAuthorizedOperations ?? -1);
  return bits.map((each) => (each < 0 ? '-' : each.toString(2))).join(' ');
}

async function randomAcls(secured: Secured, note: Note) {
  const random = seededRandom(12);
  const pick = <T>(items: readonly T[]): T => items[random.below(items.length)];
  const operations = ['All', 'Read', 'Write', 'Write', 'Delete', 'Alter', 'Describe', 'Describe', 'AlterConfigs'];
  const users = Array.from({ length: RANDOM_USER_COUNT }, (_, index) => ({
    user: `u${FIRST_RANDOM_USER + index}`,
    acls: Array.from({ length: 1 + random.below(5) }, () => {
      const host = pick(['', '', '', ' from 127.0.0.1', ' from 10.1.2.3']);
      return `${pick(['', '', 'deny '])}${pick(operations)} Topic ${pick(['*', 'a', 'a*', 'ab', 'ab*', 'abc', 'b*'])}${host}`;
    }),
  }));
  await grant(
    secured.broker,
    users.flatMap(({ user, acls }) => acls.map((words) => aclOf(user, words))),
  );
  for (const { user, acls } of users) {
    const client = await secured.as(user);
    // Kafka has clients retry until it has its first block of ids.
    const { errorCode } = await until('a producer id', async () => {
      const response = await client.send(InitProducerId, 1, { transactionalId: null });
      return response.errorCode === ErrorCode.COORDINATOR_LOAD_IN_PROGRESS ? undefined : response;
    });
    note(
      acls.join(', '),
      `${await operationsOn(client, ['a', 'ab', 'abc', 'b', 'c'])}; a producer id gives ${errorCode}`,
    );
    client.close();
  }
  await grant(secured.broker, [aclOf('*', 'Read Topic public'), aclOf('bob', 'deny All Topic pub*')]);
  for (const user of ['alice', 'bob']) {
    note(`${user}, when all may read but bob is denied`, await operationsOn(await secured.as(user), ['public']));
  }
}

async function managingAcls({ broker }: Secured, note: Note) {
  const good = aclOf('managed', 'Read Group m');
  const faults = [{ resourceName: '' }, { resourceType: Resource.Cluster }, { principal: 'alice' }];
  const { results } = await broker.send(CreateAcls, 3, {
    creations: [good, good, ...faults.map((fault) => ({ ...good, ...fault }))],
  });
  note(
    'one ACL twice, then no name, a misnamed cluster and no colon',
    results.map(({ errorCode }) => errorCode),
  );
  await grant(
    broker,
    ['Read Group m*', 'deny Write Group *', 'Read Topic m from 10.0.0.1'].map((words) => aclOf('managed', words)),
  );
  const filters = [
    {},
    { resourceNameFilter: 'm' },
    { resourceNameFilter: 'm', patternTypeFilter: Pattern.literal },
    { resourceNameFilter: 'm', patternTypeFilter: Pattern.prefixed },
    { resourceNameFilter: 'mm', patternTypeFilter: Pattern.match },
    { resourceNameFilter: '*' },
    { resourceTypeFilter: Resource.Topic },
    { hostFilter: '10.0.0.1' },
    { operation: Operation.All },
    { permissionType: Permission.deny },
  ];
  const filterOf = (part: object) => ({ ...EVERY_ACL, ...NO_NAMES, principalFilter: 'User:managed', ...part });
  for (const part of filters) {
    const { resources } = await broker.send(DescribeAcls, 3, filterOf(part));
    note(`ACLs found by ${print(part)}`, resources.map(print).sort().join(' '));
  }
  const { filterResults } = await broker.send(DeleteAcls, 3, {
    filters: [filters[4], filters[9], filters[8]].map(filterOf),
  });
  note(
    'deleted by three filters',
    filterResults.map(({ matchingAcls }) => matchingAcls.map(print).sort().join(' ')),
  );
  await broker.catchUp();
  note('left', (await broker.send(DescribeAcls, 3, filterOf({}))).resources.length);
}

async function managingUsers({ broker }: Secured, note: Note) {
  const of = (name: string, iterations?: number) => credentialFor(name, 'SCRAM-SHA-512', PASSWORD, iterations);
  const { results } = await broker.send(AlterUserScramCredentials, 0, {
    deletions: [{ name: 'missing', mechanism: 1 }],
    upsertions: [
      of('fine', 8192),
      of('few', 4095),
      of('many', 16_385),
      of(''),
      of('twice'),
      of('twice'),
      { ...of('odd'), mechanism: 9 },
    ],
  });
  for (const result of results.sort((a, b) => a.user.localeCompare(b.user))) note('altering', result);
  await broker.catchUp();
  for (const names of [['fine'], ['fine', 'fine'], ['twice']]) {
    note(
      `describing ${names}`,
      await broker.send(DescribeUserScramCredentials, 0, { users: names.map((name) => ({ name })) }),
    );
  }
}

async function patterns(secured: Secured, note: Note) {
  const { broker } = secured;
  const [shown] = [await broker.createTopic('re-shown'), await broker.createTopic('re-hidden')];
  await grant(broker, [aclOf('alice', 'Read Group patterned'), aclOf('alice', 'Describe Topic re-shown')]);
  await broker.send(FindCoordinator, 3, { key: 'patterned' });
  const client = await secured.as('alice');
  const member = { groupId: 'patterned', memberId: 'm', rebalanceTimeoutMs: 30_000, subscribedTopicRegex: 're-.*' };
  const assigned = await until('an assignment', async () => {
    const { assignment } = await client.send(ConsumerGroupHeartbeat, 1, { ...member, topicPartitions: [] });
    return assignment?.topicPartitions.length ? assignment.topicPartitions : undefined;
  });
  note(
    'a pattern matches',
    assigned.map(({ topicId }) => (topicId === shown ? 're-shown' : 're-hidden')),
  );
}

/** The broker's last response in the exchange, and what becomes of the connection. */
async function attempt(client: OutboundConnection, mechanism: PasswordMechanism, user: string, password: string) {
  let last: object = await client.send(SaslHandshake, 1, { mechanism });
  await prove({ mechanism, user, password }, async (message) => {
    const { authBytes, ...rest } = await client.send(SaslAuthenticate, 2, { authBytes: Buffer.from(message) });
    last = rest;
    if (rest.errorCode) throw new Error('It is rejected');
    return authBytes.toString();
  }).catch(() => {});
  return [last, await stateOf(client)];
}

async function loggingIn(secured: Secured, note: Note) {
  const fresh = (listener: ListenerName = 'SASL_PLAINTEXT') => secured.reach(listener);
  await addUser(secured.broker, 'alice');
  await addUser(secured.broker, 'a=b,c');
  for (const mechanism of PASSWORD_MECHANISMS) {
    for (const [user, password] of [
      ['alice', PASSWORD],
      ['alice', 'wrong'],
      ['nobody', PASSWORD],
      ['a=b,c', PASSWORD],
    ]) {
      note(
        `${mechanism} as ${user} with ${password}`,
        await attempt(await fresh('SASL_SSL'), mechanism, user, password),
      );
    }
  }
  for (const message of ['', '\0alice', '\0\0x', '\0alice\0', `bob\0alice\0${PASSWORD}`, `alice\0alice\0${PASSWORD}`]) {
    const client = await fresh();
    await client.send(SaslHandshake, 1, { mechanism: 'PLAIN' });
    const { errorCode, errorMessage } = await client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(message) });
    note(`PLAIN with ${JSON.stringify(message)}`, [errorCode, errorMessage]);
  }
  const asking = await fresh();
  const { errorCode, mechanisms } = await asking.send(SaslHandshake, 1, { mechanism: 'GSSAPI' });
  note('an unknown mechanism', [errorCode, mechanisms.sort(), await stateOf(asking)]);
  note('a request before a login', await stateOf(await fresh()));
  note('a handshake without SASL', await secured.broker.send(SaslHandshake, 1, { mechanism: 'PLAIN' }));

  for (const password of [PASSWORD, 'wrong']) {
    const client = await fresh();
    await client.send(SaslHandshake, 0, { mechanism: 'SCRAM-SHA-256' });
    await prove({ mechanism: 'SCRAM-SHA-256', user: 'alice', password }, async (message) => {
      return String(await client.exchange(Buffer.concat([Buffer.of(0, 0, 0, message.length), Buffer.from(message)])));
    }).catch(() => {});
    note(`SCRAM in bare frames with ${password}`, await stateOf(client));
  }
}

async function loggingInAgain(secured: Secured, note: Note) {
  const cases: [PasswordMechanism, string, string][] = [
    ['PLAIN', 'alice', PASSWORD],
    ['PLAIN', 'alice', 'wrong'],
    ['PLAIN', 'bob', PASSWORD],
  ];
  const authenticated = async () => {
    const client = await secured.reach('REAUTH');
    await authenticate(client, { mechanism: 'PLAIN', user: 'alice', password: PASSWORD });
    return client;
  };
  const [lapsing, ...clients] = await Promise.all([0, ...cases].map(authenticated));
  await sleep(REAUTH_MS + 100);
  note('a request after the login has lapsed', await stateOf(lapsing));
  for (const [at, each] of cases.entries()) note(`logging in again with ${each}`, await attempt(clients[at], ...each));
}

async function certificates(secured: Secured, note: Note) {
  const { pki, broker } = secured;
  const subjects: [ListenerName, Record<string, string>, string][] = [
    ['MUTUAL', { C: 'NZ', O: 'Shop', OU: 'Ops', CN: 'Dana' }, 'CN=Dana,OU=Ops,O=Shop,C=NZ'],
    ['MUTUAL', { O: 'Shop, Inc. + <co>', CN: ' a=b#;' }, 'CN=\\ a\\=b\\#\\;,O=Shop\\, Inc. \\+ \\<co\\>'],
    ['MUTUAL', { E: 'a@b', CN: 'x' }, 'CN=x,1.2.840.113549.1.9.1=#1303614062'],
    ['OPTIONAL', { OU: 'Ops', CN: 'Dana' }, 'dana'],
    ['OPTIONAL', { OU: 'Upper', CN: 'Dana' }, 'DANA@$2'],
  ];
  await grant(
    broker,
    subjects.map(([, , user], at) => aclOf(user, `Describe Topic certified${at}`)),
  );
  for (const [at, [listener, subject, user]] of subjects.entries()) {
    const client = await secured.reach(listener, pki.issue(subject));
    note(`the certificate of ${user} may`, await operationsOn(client, [`certified${at}`, 'other']));
  }
  const forger = issue({ CN: 'Test authority' }, { isAuthority: true });
  const identities = {
    none: undefined,
    'a forged one': pki.issue({ OU: 'Ops', CN: 'Dana' }, { issuer: forger }),
    'an expired one': pki.issue({ OU: 'Ops', CN: 'Dana' }, { isExpired: true }),
    'one that no rule fits': pki.issue({ CN: 'Dana' }),
  };
  for (const listener of ['SSL', 'MUTUAL', 'OPTIONAL'] as const) {
    for (const [what, identity] of Object.entries(identities)) {
      note(`on ${listener}, ${what}`, await secured.reach(listener, identity).then(stateOf, () => 'closed'));
    }
  }
}

export async function semanticsTranscript(secured: Secured): Promise<string> {
  const lines: string[] = [];
  const note: Note = (label, response) =>
    lines.push(`${label}: ${typeof response === 'string' ? response : print(response)}`);
  for (const part of [
    randomAcls,
    managingAcls,
    managingUsers,
    patterns,
    loggingIn,
    loggingInAgain,
    certificates,
    quotas,
    mutationQuota,
    requestQuota,
    connectionQuota,
  ]) {
    lines.push('', `# ${part.name}`);
    await part(secured, note);
  }
  return `${lines.slice(1).join('\n')}\n`;
}
