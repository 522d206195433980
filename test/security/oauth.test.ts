// Kafka's responses are pinned by test/interop/oauth.test.ts.
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { Kafka, logLevel } from 'kafkajs';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { resolveListeners } from '../../src/config/listeners.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { staticLayers } from '../../src/config/precedence.ts';
import { createLogger } from '../../src/platform/logger.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { TokenValidator } from '../../src/security/oauth/validator.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import {
  CLIENT_SECRET,
  encoded,
  inSeconds,
  newSigner,
  OAUTH_MODULE,
  OAUTH_PACKAGE,
  startProvider,
} from './identity-provider.ts';
import { bearer, oauthTranscript, startWithTokens, tryAt, type WithTokens } from './oauth-transcript.ts';
import { aclOf, grant, Pki } from './secured.ts';

const pki = new Pki();
const JWKS = 'sasl.oauthbearer.jwks.endpoint';
const JAAS = 'listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config';
const HANDLER = 'listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class';

function saslOf(more: object) {
  const config = { listeners: 'SASL_PLAINTEXT://localhost:1', 'sasl.enabled.mechanisms': 'OAUTHBEARER', ...more };
  return resolveListeners(staticLayers(loadConfigs({ overrides: [], env: {}, config }).settings))[0].sasl;
}

describe('the start', () => {
  const keys = { [`${JWKS}.url`]: 'https://issuer.test/keys' };
  const whole = { ...keys, 'sasl.oauthbearer.expected.audience': 'a', 'sasl.oauthbearer.expected.issuer': 'i' };
  const both = { 'sasl.enabled.mechanisms': 'PLAIN,OAUTHBEARER' };
  const unsecured = { [JAAS]: `${OAUTH_MODULE} unsecuredLoginStringClaim_sub="x";` };

  test.each([
    [{}, `Set ${JWKS}.url`],
    [keys, 'tokens of any audience'],
    [{ ...keys, 'sasl.oauthbearer.allow.unverified.audience': 'true' }, 'tokens of any issuer'],
    [{ ...whole, [`${JWKS}.url`]: 'issuer.test/keys' }, 'must begin with https://'],
    [{ ...whole, [`${JWKS}.url`]: 'https://me:hunter2@issuer.test/' }, 'no user and no password'],
    [{ ...whole, 'sasl.enabled.mechanisms': 'PLAIN' }, 'OAUTHBEARER is not among'],
    [{ ...whole, [HANDLER]: 'io.strimzi.kafka.oauth.server.JaasServerOauthValidatorCallbackHandler' }, 'Java code'],
    [{ ...whole, 'sasl.oauthbearer.jwt.validator.class': `${OAUTH_PACKAGE}.ClientJwtValidator` }, 'Java code'],
    [{ ...unsecured, [HANDLER]: `${OAUTH_PACKAGE}.OAuthBearerValidatorCallbackHandler` }, 'has no keys'],
    [{ ...unsecured, 'sasl.oauthbearer.expected.issuer': 'i' }, 'has no keys'],
    [{ ...both, [HANDLER]: 'my.Handler' }, 'Java code'],
  ])('is rejected with the cause (%#)', (config, cause) => {
    expect(() => saslOf(config)).toThrow(cause);
    expect(() => saslOf(config)).not.toThrow('hunter2');
  });

  test('takes unsigned tokens only where options ask for them and there are no keys', () => {
    expect([...(saslOf(both)?.mechanisms.keys() ?? [])]).toEqual(['PLAIN']);
    expect(saslOf(unsecured)?.tokenRules).toMatchObject({ jwks: undefined });
    expect(saslOf({ ...unsecured, ...whole })?.tokenRules?.jwks).toBeDefined();
  });
});

describe('the keys', () => {
  async function open(more: object = {}, identity?: Parameters<typeof startProvider>[0], isDown = false) {
    const provider = await startProvider(identity);
    onTestFinished(() => provider.close());
    provider.isDown = isDown;
    const rules = saslOf({ ...provider.settings, [`${JWKS}.retry.backoff.ms`]: '1', ...more })?.tokenRules;
    if (!rules) throw new Error('There are no rules for tokens');
    const lines: string[] = [];
    let aheadMs = 0;
    const clock = { ...systemClock, monotonicMs: () => performance.now() + aheadMs };
    const validator = new TokenValidator(rules, { clock, logger: createLogger((line) => lines.push(line), 'text') });
    const check = async (token = provider.token()) => Object.values(await validator.validate(token))[0];
    return { provider, validator, check, log: () => lines.join(''), advance: (ms: number) => (aheadMs += ms) };
  }

  test('are fetched once, again for a new key, and drop a withdrawn one after the refresh interval', async () => {
    const { provider, check, advance } = await open();
    const old = provider.token();
    expect([await check(), await check(), provider.fetchCount]).toEqual(['alice', 'alice', 1]);
    provider.signers = [newSigner(), newSigner()];
    expect([await check(old), await check(), await check(old)]).toEqual([
      'alice',
      'alice',
      'its key is not in the key set',
    ]);
    const [second, withoutId] = [provider.token(), provider.token({}, { kid: undefined }, provider.signers[1])];
    provider.signers.shift();
    expect([await check(second), await check(withoutId)]).toEqual(['alice', 'alice']);
    advance(3_600_000);
    expect(await check(second)).toBe('its key is not in the key set');
    provider.rotate();
    expect(await check(provider.token({}, { kid: undefined }))).toBe('alice');
  });

  test('are fetched once for any number of tokens that name unknown keys together', async () => {
    const { provider, check } = await open({ [`${JWKS}.retry.backoff.ms`]: '200' });
    await check();
    await Promise.all(Array.from({ length: 50 }, (_, at) => check(provider.token({}, { kid: `${at}` }))));
    expect(provider.fetchCount).toBe(2);
  });

  test('may come after the start, and serve on while their provider is away', async () => {
    const { provider, validator, check, log, advance } = await open({}, undefined, true);
    await validator.keys?.open();
    await expect(check()).rejects.toThrow('No token can be checked');
    expect(log()).toContain('/keys responded with status 503');
    provider.isDown = false;
    expect(await check()).toBe('alice');
    provider.isDown = true;
    advance(3_600_000);
    expect([await check(), await check()]).toEqual(['alice', 'alice']);
    expect(log()).toContain('The old ones stay in use');
  });

  test("come over HTTPS from a provider that the login module's trust store knows, and from no other", async () => {
    const trust = `ssl.truststore.type="PEM" ssl.truststore.location="${pki.write('ca.pem', pki.authority.certificate)}"`;
    expect(await (await open({ [JAAS]: `${OAUTH_MODULE} ${trust};` }, pki.broker)).check()).toBe('alice');
    const { check, log } = await open({}, pki.broker);
    await expect(check()).rejects.toThrow('No token can be checked');
    expect(log()).toContain('Check the option ssl.truststore.location');
  });

  test('come from a file, which must be a key set at the start and is read again', async () => {
    const url = pathToFileURL(pki.write('my keys.json', '{"jwks_uri":"x"}'));
    const { provider, validator, check, advance } = await open({ [`${JWKS}.url`]: `${url}` });
    await expect(validator.keys?.open()).rejects.toThrow('to the jwks_uri that it names');
    pki.write('my keys.json', `\ufeff${JSON.stringify(provider.keySet())}\r\n`);
    expect(await check()).toBe('alice');
    pki.write('my keys.json', '{"keys":[]}');
    advance(1000);
    expect(await check()).toBe('its key is not in the key set');
  });
});

describe('a broker', () => {
  let setup: WithTokens;
  beforeAll(async () => {
    setup = await startWithTokens('klamm', startKlamm);
    await setup.broker.createTopic('of-alice-1');
    await setup.broker.createTopic('of-others');
  });
  afterAll(() => setup?.close());

  function klamm(properties: object, listener: 'SIGNED' | 'UNSIGNED', ...args: string[]) {
    const all = { 'security.protocol': 'SASL_PLAINTEXT', 'sasl.mechanism': 'OAUTHBEARER', ...properties };
    const lines = Object.entries(all).map((pair) => pair.join('='));
    const file = pki.write('client.properties', lines.join('\n'));
    return runKlamm(...args, '--bootstrap-server', `${HOST}:${setup.portOf(listener)}`, '--command-config', file);
  }

  test("gives Kafka's responses to tokens, and logs each cause without the token", async () => {
    expect(await oauthTranscript(setup)).toBe(readFileSync(new URL('answers/oauth.txt', import.meta.url), 'utf8'));
    const log = setup.broker.output();
    for (const cause of ['it has expired', 'its aud is not', 'its signature is wrong', 'accepts unsigned tokens']) {
      expect(log).toContain(cause);
    }
    expect(log).not.toContain('eyJ');
  });

  test('rejects another scheme with an error, where Kafka only hangs up', async () => {
    const message = bearer(setup.provider.token()).replace('Bearer', 'Basic');
    expect(await tryAt(setup.portOf('SIGNED'), message)).toContain('error 58');
  });

  test('serves KafkaJS', async () => {
    const { provider, portOf } = setup;
    const sasl = { mechanism: 'oauthbearer', oauthBearerProvider: async () => ({ value: provider.token() }) } as const;
    const admin = new Kafka({ brokers: [`${HOST}:${portOf('SIGNED')}`], sasl, logLevel: logLevel.NOTHING }).admin();
    onTestFinished(() => admin.disconnect());
    await admin.connect();
    expect(await admin.listTopics()).toEqual(['of-alice-1']);
  });

  test("serves Klamm's commands, with a secret, a token's file or no signature", async () => {
    const { provider } = setup;
    const fromFile = {
      'sasl.oauthbearer.token.endpoint.url': pathToFileURL(pki.write('token', `${provider.token()}\n`)),
    };
    const unsigned = `${OAUTH_MODULE} unsecuredLoginStringClaim_sub="alice" unsecuredLoginListClaim_scope=",in,out";`;
    for (const [properties, listener] of [
      [provider.loginOf('alice'), 'SIGNED'],
      [fromFile, 'SIGNED'],
      [{ 'sasl.jaas.config': unsigned }, 'UNSIGNED'],
    ] as const) {
      expect(await klamm(properties, listener, 'topics', '--list')).toMatchObject({
        stdout: 'of-alice-1\n',
        stderr: '',
      });
    }
    const { stderr } = await klamm(provider.loginOf('alice', 'hunter3'), 'SIGNED', 'topics', '--list');
    expect(stderr).toContain('/token responded with status 401 (invalid_client)');
    expect(stderr).not.toContain('hunter3');
    pki.write('token', provider.token({ aud: 'other' }));
    expect((await klamm(fromFile, 'SIGNED', 'topics', '--list')).stderr).toContain('The broker rejected the token');
  });

  test('takes a signed token over HTTP, and no unsigned one', async () => {
    const { broker, provider } = setup;
    await grant(broker, [aclOf('alice', 'Describe Cluster'), aclOf('alice', 'DescribeConfigs Cluster')]);
    const { stdout } = await klamm(provider.loginOf('alice'), 'SIGNED', 'explain');
    expect(stdout).toContain('of-alice-1');
    expect(stdout).not.toContain('of-others');
    const { results } = await broker.send(DescribeConfigs, 4, {
      resources: [{ resourceType: 4, resourceName: '1', configurationKeys: ['klamm.http.listener'] }],
    });
    const unsigned = `${encoded({ alg: 'none' })}.${encoded({ sub: 'alice', scope: 'in', exp: inSeconds(60) })}.`;
    const statuses = [provider.token(), provider.token({ sub: 'bob' }), unsigned].map(async (token) => {
      const headers = { authorization: `Bearer ${token}` };
      return (await fetch(`http://${results[0].configs[0].value}/metrics`, { headers })).status;
    });
    expect(await Promise.all(statuses)).toEqual([200, 403, 401]);
  });

  test('shows its own secret nowhere', async () => {
    const { broker, provider } = setup;
    await broker.restart(provider.loginOf('broker'));
    const resources = [{ resourceType: 4, resourceName: '1', configurationKeys: null }];
    const described = JSON.stringify(await broker.send(DescribeConfigs, 4, { resources, includeSynonyms: true }));
    await until('the start to be logged', () => broker.output().includes('unsigned tokens'));
    expect(described).toContain(`${provider.url}/token`);
    expect(described + broker.output()).not.toContain(CLIENT_SECRET);
  });
});
