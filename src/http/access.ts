// Every decision on who may call what is made here.

import type { IncomingMessage } from 'node:http';
import { isLoopback } from '../config/hosts.ts';
import { addressOf } from '../platform/net/network.ts';
import { sleep } from '../platform/time/clock.ts';
import { TO_REPORT } from '../reports/source/visible.ts';
import type { Rights } from '../security/authorizer.ts';
import { isSamePassword } from '../security/sasl/server.ts';
import type { BrokerContext } from '../server/context.ts';
import { HttpError, type Route } from './route.ts';

const HOST_HEADER = /^(?:\[([\da-f.:]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?$/;
const ADDRESS = /:|^\d+(\.\d+){3}$/;

/**
 * A page in the operator's browser can reach a private port: from its own origin, or by pointing its own name at
 * this machine. The first shows in Origin and the second in Host. `names` are in lower case.
 */
export function rejectForeign({ headers, socket }: IncomingMessage, names: ReadonlySet<string>): void {
  const authority = headers.host?.toLowerCase() ?? '';
  const [, bracketed, bare] = HOST_HEADER.exec(authority) ?? [];
  const host = bracketed ?? bare ?? '';
  // Behind a port mapping, callers use addresses that this machine does not know as its own.
  const isMapped = ADDRESS.test(host) && !isLoopback(socket.localAddress ?? '');
  if (!isLoopback(host) && !isMapped && !names.has(host)) {
    const message = `This broker is not known as "${host}". If it should be, add that to klamm.http.allowed.hosts.`;
    throw new HttpError(403, 'KLAMM_FOREIGN_HOST', message);
  }
  const origin = headers.origin?.toLowerCase();
  if (origin !== undefined && origin !== `http://${authority}` && origin !== `https://${authority}`) {
    throw new HttpError(403, 'KLAMM_FOREIGN_ORIGIN', 'Pages from another origin may not call this broker.');
  }
}

const CHALLENGE = { 'www-authenticate': 'Basic realm="Klamm", charset="UTF-8"' };
/** A change of a topic does what its configs can. */
const ON_TOPIC = { nothing: [], describe: TO_REPORT, alter: ['AlterConfigs'] } as const;

/** An unsigned token proves nothing, and HTTP may reach further than the listener that takes it. */
async function bearerOf(token: string, { config, security, machine }: BrokerContext): Promise<string> {
  for (const validator of security.tokenValidators.values()) {
    const verdict = validator.keys && (await validator.validate(token).catch(() => undefined));
    if (verdict && 'user' in verdict) return verdict.user;
  }
  await sleep(machine.clock, config.security.failureDelayMs);
  throw new HttpError(401, 'KLAMM_AUTHENTICATION_FAILED', 'No listener accepts this token as signed.', CHALLENGE);
}

/** A caller is any user who could authenticate with a password or a signed token on a listener. */
async function userOf({ headers }: IncomingMessage, broker: BrokerContext): Promise<string | undefined> {
  const [, token] = /^bearer +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
  if (token !== undefined && broker.security.tokenValidators.size > 0) return bearerOf(token, broker);
  const [, encoded] = /^basic +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
  if (encoded === undefined) return undefined;
  const [, user = '', password = ''] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, 'base64').toString()) ?? [];
  const { config, security, machine } = broker;
  const isListed = config.listeners.some(({ sasl }) => isSamePassword(password, sasl?.plainUsers.get(user) ?? ''));
  if (password !== '' && (isListed || (await security.passwords.isRight(user, password)))) return user;
  await sleep(machine.clock, config.security.failureDelayMs);
  // A challenge would leave the console's request hanging behind the browser's prompt, so the page asks by itself.
  const challenge = headers['klamm-console'] === undefined ? CHALLENGE : {};
  throw new HttpError(401, 'KLAMM_AUTHENTICATION_FAILED', 'The user or the password is wrong.', challenge);
}

function denial({ principal }: Rights, operation: string, resource: string): HttpError {
  return new HttpError(403, 'KLAMM_FORBIDDEN', `${principal} needs ${operation} on ${resource}. Ask for an ACL.`);
}

/** Throws unless the caller has the right that the route needs. Gives its user, and its rights if ACLs are on. */
export async function authorize(
  route: Route,
  request: IncomingMessage,
  broker: BrokerContext,
  { isPrivate, certifiedUser }: { isPrivate: boolean; certifiedUser?: string | undefined },
): Promise<{ user?: string | undefined; rights?: Rights | undefined }> {
  if (route.needs === 'nothing') return {};
  const { authorizer } = broker.security;
  const knowsUsers = broker.config.listeners.some(({ sasl, tls }) => sasl || (tls && tls.clientAuth !== 'none'));
  const isOpen = isPrivate && !knowsUsers;
  if (isOpen && !authorizer) return {};
  const user = (await userOf(request, broker)) ?? certifiedUser;
  if (user === undefined && !isOpen) {
    const message =
      'This needs a user and a password: curl -u, or for a command sasl.username and sasl.password in --command-config.';
    throw new HttpError(401, 'KLAMM_AUTHENTICATION_FAILED', message, CHALLENGE);
  }
  const rights = authorizer?.rightsOf(user, addressOf(request.socket));
  const operation = route.needs === 'alter' ? 'Alter' : 'Describe';
  if (rights?.allows(operation, 'Cluster') === false) throw denial(rights, operation, 'the cluster');
  return { user, rights };
}

/** Every argument named `topic` is checked, on any route. */
export function authorizeTopics({ needs }: Route, rights: Rights | undefined, topics: readonly unknown[]): void {
  if (!rights) return;
  for (const topic of topics.filter((each) => typeof each === 'string')) {
    const lacking = ON_TOPIC[needs].find((operation) => !rights.allows(operation, 'Topic', topic));
    if (lacking) throw denial(rights, lacking, `the topic ${topic}`);
  }
}

/** A topic's records and the broker's configs show more than a report does, so they need further rights. */
export function authorizeAlso(rights: Rights | undefined, wanted: { readTopic: string } | 'broker-configs'): void {
  if (!rights) return;
  if (wanted === 'broker-configs') {
    if (!rights.allows('DescribeConfigs', 'Cluster')) throw denial(rights, 'DescribeConfigs', 'the cluster');
  } else if (!rights.allows('Read', 'Topic', wanted.readTopic)) {
    throw denial(rights, 'Read', `the topic ${wanted.readTopic}`);
  }
}
