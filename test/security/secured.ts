// A broker, Klamm or Kafka, with a listener of each kind and with ACLs. Its first listener stays plaintext, and a
// client there is a super user.
import { pbkdf2Sync, randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import type { PasswordMechanism } from '../../src/config/definitions/security.ts';
import { authenticate, connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import type { DialTls } from '../../src/platform/net/network.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CLUSTER_NAME, Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';
import { SCRAM } from '../../src/security/sasl/scram.ts';
import { type BrokerOptions, type BrokerProcess, HOST } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { type Identity, issue, newKey } from '../support/certificates.ts';
import { temporaryDir } from '../support/leftovers.ts';

export const AUTHORIZER = { 'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer' };
export const PASSWORD = 'correct-horse';
export const REAUTH_MS = 2000;
/** PLAIN knows `alice`, `bob`, and `u0` up to here. */
const NUMBERED_USER_COUNT = 300;

const PROTOCOLS = {
  SSL: 'SSL',
  MUTUAL: 'SSL',
  OPTIONAL: 'SSL',
  SASL_PLAINTEXT: 'SASL_PLAINTEXT',
  SASL_SSL: 'SASL_SSL',
  REAUTH: 'SASL_PLAINTEXT',
};
export type ListenerName = keyof typeof PROTOCOLS;
const NAMES = Object.keys(PROTOCOLS) as ListenerName[];

export class Pki {
  readonly dir = temporaryDir();
  readonly authority = issue({ CN: 'Test authority' }, { isAuthority: true });
  readonly #key = newKey();
  readonly broker = this.issue({ CN: 'broker' }, { hosts: [HOST, 'localhost'] });

  issue(subject: Record<string, string>, options: Parameters<typeof issue>[1] = {}): Identity {
    return issue(subject, { issuer: this.authority, key: this.#key, ...options });
  }

  write(name: string, content: string | Buffer): string {
    writeFileSync(join(this.dir, name), content);
    return join(this.dir, name);
  }

  tlsFor(identity?: Identity): DialTls {
    const own = identity && { key: identity.key, chain: [identity.certificate] };
    return { ...own, trusted: [this.authority.certificate], checksHost: true };
  }

  get settings(): Settings {
    return {
      'ssl.keystore.type': 'PEM',
      'ssl.keystore.location': this.write('broker.pem', this.broker.key + this.broker.certificate),
      'ssl.truststore.type': 'PEM',
      'ssl.truststore.location': this.write('authority.pem', this.authority.certificate),
    };
  }
}

export function reach(port: number, tls?: DialTls): Promise<OutboundConnection> {
  return connect({ host: HOST, port }, { tls });
}

/** Of a running Klamm. */
export function portOf(broker: BrokerProcess, listener: string): number {
  const line = broker
    .output()
    .split('\n')
    .find((each) => each.includes(`"Listening on ${listener}:`));
  return JSON.parse(line ?? '').port;
}

export function credentialFor(name: string, mechanism: keyof typeof SCRAM, password = PASSWORD, iterations = 4096) {
  const { code, digest, keyBytes } = SCRAM[mechanism];
  const salt = randomBytes(16);
  return {
    name,
    mechanism: code,
    iterations,
    salt,
    saltedPassword: pbkdf2Sync(password, salt, iterations, keyBytes, digest),
  };
}

/** With both mechanisms. */
export async function addUser(broker: BrokerProcess, name: string, password = PASSWORD) {
  for (const mechanism of ['SCRAM-SHA-256', 'SCRAM-SHA-512'] as const) {
    const upsertions = [credentialFor(name, mechanism, password)];
    const { results } = await broker.send(AlterUserScramCredentials, 0, { upsertions });
    if (results[0].errorCode) throw new Error(`Adding ${name} gave ${results[0].errorMessage}`);
  }
  await broker.catchUp();
}

/** Such as `Read Topic t`, `Alter Cluster`, or `deny Write Topic pre* from 10.0.0.1`, where `pre*` is a prefix. */
export function aclOf(user: string, words: string) {
  const [, deny, operation, type, name = CLUSTER_NAME, host = '*'] =
    /^(deny )?(\w+) (\w+)(?: (\S+))?(?: from (\S+))?$/.exec(words) ?? [];
  const isPrefix = name.length > 1 && name.endsWith('*');
  return {
    resourceType: Resource[type as keyof typeof Resource],
    resourceName: isPrefix ? name.slice(0, -1) : name,
    resourcePatternType: isPrefix ? Pattern.prefixed : Pattern.literal,
    principal: `User:${user}`,
    host,
    operation: Operation[operation as keyof typeof Operation],
    permissionType: deny ? Permission.deny : Permission.allow,
  };
}

export async function grant(broker: BrokerProcess, creations: ReturnType<typeof aclOf>[]) {
  const { results } = await broker.send(CreateAcls, 3, { creations });
  const rejected = results.find(({ errorCode }) => errorCode);
  if (rejected) throw new Error(`An ACL was rejected: ${rejected.errorMessage}`);
  await broker.catchUp();
}

/** Kafka does not say which port 0 became. */
export async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer());
  await Promise.all(servers.map((server) => new Promise<void>((resolve) => server.listen(0, HOST, resolve))));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  for (const server of servers) server.close();
  return ports;
}

function saslConfigs(): Settings {
  const users = ['alice', 'bob', ...Array.from({ length: NUMBERED_USER_COUNT }, (_, index) => `u${index}`)];
  const options = users.map((user) => `user_${user}="${PASSWORD}"`).join(' ');
  const module = (name: string) => `org.apache.kafka.common.security.${name}LoginModule required`;
  const entries = ['sasl_plaintext', 'sasl_ssl', 'reauth'].flatMap((listener) => [
    [`listener.name.${listener}.plain.sasl.jaas.config`, `${module('plain.Plain')} ${options};`],
    [`listener.name.${listener}.scram-sha-256.sasl.jaas.config`, `${module('scram.Scram')};`],
    [`listener.name.${listener}.scram-sha-512.sasl.jaas.config`, `${module('scram.Scram')};`],
  ]);
  return { ...Object.fromEntries(entries), 'sasl.enabled.mechanisms': 'PLAIN,SCRAM-SHA-256,SCRAM-SHA-512' };
}

export interface Secured {
  readonly broker: BrokerProcess;
  readonly pki: Pki;
  portOf(listener: ListenerName): number;
  /** Not logged in yet. */
  reach(listener: ListenerName, identity?: Identity): Promise<OutboundConnection>;
  as(user: string, mechanism?: PasswordMechanism): Promise<OutboundConnection>;
}

export async function startSecured(
  kind: BrokerProcess['kind'],
  start: (options: BrokerOptions) => Promise<BrokerProcess>,
  { settings, ...options }: BrokerOptions = {},
): Promise<Secured> {
  const pki = new Pki();
  const ports = kind === 'kafka' ? await freePorts(NAMES.length) : NAMES.map(() => 0);
  const protocols = Object.entries({ ...PROTOCOLS, PLAINTEXT: 'PLAINTEXT', CONTROLLER: 'PLAINTEXT' });
  const broker = await start({
    ...options,
    moreListeners: NAMES.map((name, at) => `${name}://${HOST}:${ports[at]}`),
    settings: {
      ...AUTHORIZER,
      ...pki.settings,
      ...saslConfigs(),
      'super.users': 'User:ANONYMOUS',
      'listener.security.protocol.map': protocols.map((entry) => entry.join(':')).join(','),
      'listener.name.mutual.ssl.client.auth': 'required',
      'listener.name.optional.ssl.client.auth': 'requested',
      'listener.name.optional.ssl.principal.mapping.rules':
        'RULE:^CN=([^,]*),OU=Upper.*$/$1@$2/U,RULE:^CN=(.*?),OU=.*$/$1/L',
      'listener.name.reauth.connections.max.reauth.ms': REAUTH_MS,
      'offsets.topic.num.partitions': 1,
      'transaction.state.log.num.partitions': 1,
      'group.initial.rebalance.delay.ms': 0,
      ...settings,
    },
  });
  const secured: Secured = {
    broker,
    pki,
    portOf: (listener) => ports[NAMES.indexOf(listener)] || portOf(broker, listener),
    reach: (listener, identity) =>
      reach(secured.portOf(listener), PROTOCOLS[listener].endsWith('SSL') ? pki.tlsFor(identity) : undefined),
    async as(user, mechanism = 'PLAIN') {
      const client = await secured.reach('SASL_PLAINTEXT');
      await authenticate(client, { mechanism, user, password: PASSWORD });
      return client;
    },
  };
  return secured;
}
