// How a broker, Klamm or Kafka, responds to tokens of every kind.
import { createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../src/protocol/messages/sasl-handshake.ts';
import { type BrokerOptions, type BrokerProcess, HOST } from '../support/broker-process.ts';
import {
  encoded,
  inSeconds,
  newSigner,
  OAUTH_MODULE,
  OAUTH_PACKAGE,
  type Provider,
  startProvider,
} from './identity-provider.ts';
import { AUTHORIZER, aclOf, freePorts, grant, portOf, reach } from './secured.ts';

const LISTENERS = ['SIGNED', 'BRIEF', 'UNSIGNED'] as const;

export async function startWithTokens(
  kind: BrokerProcess['kind'],
  start: (options: BrokerOptions) => Promise<BrokerProcess>,
) {
  const provider = await startProvider();
  const ports = kind === 'kafka' ? await freePorts(LISTENERS.length) : [0, 0, 0];
  const signed = ['signed', 'brief'].flatMap((name) =>
    Object.entries({
      ...provider.settings,
      'sasl.jaas.config': `${OAUTH_MODULE};`,
      'sasl.server.callback.handler.class': `${OAUTH_PACKAGE}.OAuthBearerValidatorCallbackHandler`,
    }).map(([key, value]) => [`listener.name.${name}.oauthbearer.${key}`, value]),
  );
  const broker = await start({
    env: { JAVA_TOOL_OPTIONS: `-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=${provider.url}/keys` },
    moreListeners: LISTENERS.map((name, at) => `${name}://${HOST}:${ports[at]}`),
    settings: {
      ...AUTHORIZER,
      ...Object.fromEntries(signed),
      'super.users': 'User:ANONYMOUS',
      'sasl.enabled.mechanisms': 'OAUTHBEARER',
      'listener.security.protocol.map': `PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,${LISTENERS.map((name) => `${name}:SASL_PLAINTEXT`)}`,
      'listener.name.brief.sasl.oauthbearer.sub.claim.name': 'email',
      'listener.name.brief.oauthbearer.connections.max.reauth.ms': 600_000,
      'listener.name.unsigned.oauthbearer.sasl.jaas.config': `${OAUTH_MODULE} unsecuredLoginStringClaim_sub="x" unsecuredValidatorRequiredScope="in";`,
      'offsets.topic.num.partitions': 1,
      'group.initial.rebalance.delay.ms': 0,
    },
  }).catch((error) => {
    provider.close();
    throw error;
  });
  await grant(broker, [aclOf('alice', 'All Topic of-alice*'), aclOf('alice', 'All Group of-alice*')]);
  return {
    broker,
    provider,
    portOf: (name: (typeof LISTENERS)[number]) => ports[LISTENERS.indexOf(name)] || portOf(broker, name),
    close: () => broker.close().then(provider.close),
  };
}

export type WithTokens = Awaited<ReturnType<typeof startWithTokens>>;

export const bearer = (token: string, header = 'n,,', more = '') => `${header}\x01auth=Bearer ${token}\x01${more}\x01`;

async function whoIs(client: OutboundConnection): Promise<string> {
  const asked = client.send(Metadata, 12, { topics: [{ name: 'of-alice-none' }], allowAutoTopicCreation: false });
  return asked.then(
    ({ topics }) => (topics[0].errorCode === 29 ? 'another user' : 'alice'),
    () => 'closed',
  );
}

/** Sends the first message, acknowledges an error as clients do, and tells what came of it. */
async function show(client: OutboundConnection, message: string): Promise<string> {
  await client.send(SaslHandshake, 1, { mechanism: 'OAUTHBEARER' });
  const say = (text: string) => client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(text) });
  const { errorCode, errorMessage, authBytes, sessionLifetimeMs } = await say(message);
  if (errorCode) return `error ${errorCode}: ${errorMessage}`;
  if (authBytes.length === 0) return `${await whoIs(client)}, for ${Math.round(sessionLifetimeMs / 60_000)} min`;
  const last = await say('\x01');
  return `${authBytes}, then error ${last.errorCode}: ${last.errorMessage}`;
}

export async function tryAt(port: number, message: string): Promise<string> {
  const client = await reach(port);
  return show(client, message)
    .catch(() => 'closed')
    .finally(() => client.close());
}

function oddTokens(provider: Provider): Record<string, string> {
  const [head, payload, signature] = provider.token().split('.');
  const { jwk } = provider.signers[0];
  const symmetric = `${encoded({ alg: 'HS256', kid: jwk.kid })}.${payload}`;
  return {
    'an EC key': provider.token({}, {}, provider.signers[1]),
    'no key id': provider.token({}, { kid: undefined }),
    'the type at+jwt': provider.token({}, { typ: 'at+jwt' }),
    'an unknown key': provider.token({}, {}, newSigner()),
    "another key under a known key's id": provider.token({}, { kid: provider.signers[1].jwk.kid }, newSigner()),
    'changed claims': `${head}.${provider.token({ sub: 'root' }).split('.')[1]}.${signature}`,
    'no signature': `${encoded({ alg: 'none' })}.${payload}.`,
    'the public key as a secret': `${symmetric}.${createHmac('sha256', `${jwk.n}`).update(symmetric).digest('base64url')}`,
    'no JWT': 'opaque',
  };
}

export async function oauthTranscript({ provider, portOf }: WithTokens): Promise<string> {
  const lines: string[] = [];
  const note = async (what: string, message: string, port = portOf('SIGNED')) =>
    lines.push(`${what} -> ${await tryAt(port, message)}`);
  const claims = {
    'the usual claims': {},
    'another user': { sub: 'bob' },
    'a user between spaces': { sub: ' alice ' },
    'no user': { sub: undefined },
    'an empty user': { sub: '' },
    'a number as the user': { sub: 7 },
    'one right audience of two': { aud: ['other', 'events'] },
    'another audience': { aud: 'other' },
    'no audience': { aud: undefined },
    'another issuer': { iss: 'https://issuer.test/' },
    'no issuer': { iss: undefined },
    'no exp': { exp: undefined },
    'no iat': { iat: undefined },
    'an iat to come': { iat: inSeconds(600) },
    'an exp within the skew': { iat: inSeconds(-600), exp: inSeconds(-2) },
    'an exp beyond the skew': { iat: inSeconds(-600), exp: inSeconds(-60) },
    'an nbf within the skew': { nbf: inSeconds(20) },
    'an nbf beyond the skew': { nbf: inSeconds(600) },
    'scopes in a list': { scope: ['a', 'b'] },
    'a repeated scope': { scope: ['a', 'a'] },
    'an empty scope': { scope: '' },
  };
  for (const [what, each] of Object.entries(claims)) await note(what, bearer(provider.token(each)));
  for (const [what, token] of Object.entries(oddTokens(provider))) await note(what, bearer(token));

  const token = provider.token();
  await note('its own authorization id', bearer(token, 'n,a=alice,'));
  await note('another authorization id', bearer(token, 'n,a=bob,'));
  await note('an extension', bearer(token, 'n,,', 'logicalCluster=a\x01'));
  await note('the scheme in lower case', bearer(token).replace('Bearer', 'bearer'));
  await note('a bare token', token);
  await note('the user in another claim', bearer(provider.token({ sub: 'x', email: 'alice' })), portOf('BRIEF'));
  await note('the user not in that claim', bearer(token), portOf('BRIEF'));
  const unsigned = `${encoded({ alg: 'none' })}.${encoded({ sub: 'alice', scope: ['in'], exp: inSeconds(3600) })}.`;
  await note('unsigned, where that is asked for', bearer(unsigned), portOf('UNSIGNED'));
  await note('signed, in the same place', bearer(provider.token({ scope: 'in' })), portOf('UNSIGNED'));

  const brief = provider.token({ exp: inSeconds(4) });
  const [idle, renewed, changed] = await Promise.all([0, 1, 2].map(() => reach(portOf('SIGNED'))));
  for (const client of [idle, renewed, changed]) await show(client, bearer(brief));
  await sleep(4100);
  lines.push(`once its token has expired -> ${await whoIs(idle)}`);
  lines.push(`with a new token -> ${await show(renewed, bearer(token))}`);
  lines.push(
    `with another user's token -> ${await show(changed, bearer(provider.token({ sub: 'bob' }))).catch(() => 'closed')}`,
  );
  for (const client of [idle, renewed, changed]) client.close();
  return `${lines.join('\n')}\n`;
}
