// JAAS files and config providers give a broker its secrets, and nothing shows them.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { resolveListeners } from '../../src/config/listeners.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { brokerValue, staticLayers } from '../../src/config/precedence.ts';
import { resolveReplicationConfig } from '../../src/config/replication-config.ts';
import { checkStoredSecurity } from '../../src/config/security-checks.ts';
import { resolveSecurity } from '../../src/config/security-config.ts';
import { authenticate } from '../../src/network/outbound-connection.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { runCommand } from '../support/run-command.ts';
import { Pki, portOf, reach } from './secured.ts';

const pki = new Pki();
const PLAIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required';
const SCRAM = 'org.apache.kafka.common.security.scram.ScramLoginModule required';
const SASL = 'listeners=SASL_PLAINTEXT://localhost:1\nsasl.enabled.mechanisms=PLAIN';
const PACKAGE = 'org.apache.kafka.common.config.provider';
const PROVIDERS = {
  'config.providers': 'file,dir,env',
  'config.providers.file.class': `${PACKAGE}.FileConfigProvider`,
  'config.providers.dir.class': `${PACKAGE}.DirectoryConfigProvider`,
  'config.providers.env.class': `${PACKAGE}.EnvVarConfigProvider`,
};
const at = (text: string) => `\${${text}}`;
const jaas = (text: string | Buffer) => ({
  KAFKA_OPTS: `-Xmx1G -Djava.security.auth.login.config=${pki.write('jaas.conf', text)}`,
});
const load = (text: string, env = {}, config = {}) =>
  loadConfigs({ file: { path: 's', bytes: Buffer.from(text) }, overrides: [], env, config });
const usersOf = (text: string, env: object) =>
  resolveListeners(staticLayers(load(text, env).settings)).map(({ sasl }) =>
    Object.fromEntries(sasl?.plainUsers ?? []),
  );

describe('a JAAS file', () => {
  const text = `/* Users\r\n */ KafkaServer{ // all\r\n ${PLAIN}\r\n user_a="h//u\\"n;t}er\\\\2" user_b=pä;\r\n};\r\n`;

  test.each([
    ['UTF-8', Buffer.from(`\ufeff${text}`)],
    ['UTF-16', Buffer.from(`\ufeff${text}`, 'utf16le')],
  ])('is read with comments, escapes, CRLF and a byte order mark in %s', (_, bytes) => {
    expect(usersOf(SASL, jaas(bytes))).toEqual([{ a: 'h//u"n;t}er\\2', b: 'pä' }]);
  });

  test("ranks below a listener's config, and a listener's section above KafkaServer", () => {
    const lines = [
      'listeners=A://localhost:1,B://localhost:2,C://localhost:3',
      'listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:SASL_PLAINTEXT',
      `sasl.enabled.mechanisms=PLAIN\nlistener.name.c.plain.sasl.jaas.config=${PLAIN} user_c="3";`,
    ];
    const env = jaas(`KafkaServer { ${PLAIN} user_a="1"; }; b.KafkaServer { ${PLAIN} user_b="2"; };`);
    expect(usersOf(lines.join('\n'), env)).toEqual([{ a: '1' }, { b: '2' }, { c: '3' }]);
  });

  test("gives each mechanism its module, with the brokers' own login, and fills in Java's properties", () => {
    const env = jaas(`KafkaServer { ${SCRAM} username="s" password="${at('pw')}"; ${PLAIN} user_a="1"; };`);
    env.KAFKA_OPTS = `"${env.KAFKA_OPTS.replace('config=', 'config==file://')} -Dpw=hunter2"`;
    const lines = `${SASL},SCRAM-SHA-512\nsasl.mechanism.inter.broker.protocol=SCRAM-SHA-512`;
    const { sasl, listener } = resolveReplicationConfig(staticLayers(load(lines, env).settings));
    expect(sasl).toEqual({ mechanism: 'SCRAM-SHA-512', user: 's', password: 'hunter2' });
    expect(listener.sasl?.plainUsers).toEqual(new Map([['a', '1']]));
  });

  test.each([
    [`KafkaServer {\n${PLAIN}\nuser_a="hunter2"\n};`, 'line 4: expected a semicolon after the last option'],
    [`KafkaServer { ${PLAIN} user_a="hunter2"; }`, 'a semicolon after }'],
    [`KafkaServer { ${PLAIN} user_a="hunter2; };`, 'a value in straight quotes'],
    [`KafkaServer { ${PLAIN} user_a=\u201chunter2\u201d; };`, 'a value in straight quotes'],
    [`KafkaServer { ${PLAIN} user_a=\u2018hunter2\u2019; };`, 'a value in straight quotes'],
    [`# hunter2\nKafkaServer { ${PLAIN}; };`, 'A comment begins with //'],
    [`KafkaServer { ${PLAIN} user_a="${at('hunter2')}"; };`, 'names no Java property'],
    [`KafkaServer { ${PLAIN}; }; KafkaServer { ${PLAIN}; };`, 'two sections'],
    [`Client { ${PLAIN} password="hunter2"; };`, 'no section KafkaServer or sasl_plaintext.KafkaServer'],
    ['KafkaServer { my.LdapLoginModule required secret="hunter2"; };', 'no PlainLoginModule'],
  ])('that cannot be used says why, and repeats none of its text (%#)', (content, cause) => {
    expect(() => load(SASL, jaas(content))).toThrow(cause);
    expect(() => load(SASL, jaas(content))).not.toThrow('hunter2');
  });

  test('must exist only if a listener needs it, and must not promise logins that no listener asks for', () => {
    const env = { KAFKA_OPTS: `-Djava.security.auth.login.config=${pki.dir}/none` };
    expect(() => load(SASL, env)).toThrow('none: it does not exist');
    const own = `${SASL}\nlistener.name.sasl_plaintext.plain.sasl.jaas.config=${PLAIN} user_a="1";`;
    expect(load(`${own}\nsasl.jaas.config=${PLAIN} username="a" password="1";`, env).warnings).toEqual([
      expect.stringContaining('sasl.jaas.config has no effect'),
      expect.stringContaining('The JAAS file in KAFKA_OPTS has no effect'),
    ]);
    expect(() => load('', jaas(`KafkaServer { ${PLAIN}; };`))).toThrow('no listener uses SASL');
  });
});

test.each(['kafka.security.authorizer.AclAuthorizer', 'kafka.security.auth.SimpleAclAuthorizer'])(
  '%s turns ACLs on, with a warning',
  (name) => {
    const { settings, warnings } = load(`authorizer.class.name=${name}`);
    expect(resolveSecurity(staticLayers(settings)).authorizer).toMatchObject({ allowsIfNoAcl: false });
    expect(warnings).toEqual([expect.stringContaining('any that are in ZooKeeper do not apply')]);
  },
);

describe('a provider', () => {
  const file = pki.write('secrets.properties', `\ufeffword = hunter2\r\ncount=3\r\nagain=${at('env:WORD')}\r\n`);
  const directory = join(pki.dir, 'mounted');
  mkdirSync(directory);
  pki.write('mounted/word', 'hunter2\n');
  const provide = (line: string, more = {}) => load(line, { WORD: 'hunter2' }, { ...PROVIDERS, ...more });

  test.each([
    [`a-${at(`file:${file}:word`)}-${at(`file:${file}:count`)}`, 'a-hunter2-3'],
    [at(`dir:${directory}:word`), 'hunter2'],
    [at('env:WORD'), 'hunter2'],
    [at(`file:${file}:again`), at('env:WORD')],
  ])('fills in a placeholder once (%#)', (text, value) => {
    const { settings, warnings } = provide(`broker.rack=${text}`);
    expect({ value: settings.get('broker.rack'), warnings }).toEqual({ value, warnings: [] });
  });

  const paths = (name: string) => ({ [`config.providers.${name}.param.allowed.paths`]: directory });
  test.each<[string, string, object?]>([
    [`broker.rack=${at(`file:${file}:other`)}`, `cannot be filled in. ${file} has no property other`],
    [`broker.rack=${at(`dir:${directory}:other`)}`, 'it does not exist'],
    [`broker.rack=${at(`dir:${directory}:../secrets.properties`)}`, 'in that very directory'],
    [`broker.rack=${at(`file:${directory}/../secrets.properties:word`)}`, 'is not within', paths('file')],
    [`broker.rack=${at(`dir:${directory}2:word`)}`, 'is not within', paths('dir')],
    [`broker.rack=${at('env:WORD')}`, 'does not match', { 'config.providers.env.param.allowlist.pattern': 'W' }],
    [`broker.rack=${at('env:WORD')}`, 'not a parameter', paths('env')],
    [`broker.rack=${at('env:toString')}`, 'is not set'],
    [`ssl.key.password=${at('vault:hunter2')}`, 'no provider fills in'],
    [`broker.rack=${at('env:WORD')}`, 'names Java code', { 'config.providers.env.class': 'my.Vault' }],
    [`num.partitions=${at('env:WORD')}`, 's, line 1: The value that a provider gives for num.partitions is invalid'],
    [`listeners=${at('env:WORD')}`, '"[hidden]" is not'],
  ])('stops the start with the cause and without the value (%#)', (line, cause, more) => {
    expect(() => provide(line, more)).toThrow(cause);
    expect(() => provide(line, more)).not.toThrow('hunter2');
  });

  test('fills in nothing that Kafka stored, and the start says so', () => {
    const name = 'listener.name.ssl.ssl.keystore.password';
    const layers = { ...staticLayers(provide('').settings), broker: new Map([[name, at('env:WORD')]]) };
    expect(brokerValue(name, layers)).toBeNull();
    expect(() => checkStoredSecurity(layers, 0)).toThrow('Stored placeholders are not filled in');
  });
});

test('users log in by a JAAS file and by providers, and no client gets to see or to choose a secret', async () => {
  const env = {
    ...jaas(`KafkaServer { ${PLAIN} user_a="hunter2"; };\nKafkaClient { ${PLAIN} username="a" password="hunter2"; };`),
    WORD: 'hunter3',
  };
  const broker = await startKlamm({
    env,
    moreListeners: [`SASL_PLAINTEXT://${HOST}:0`, `SASL_SSL://${HOST}:0`],
    settings: {
      ...PROVIDERS,
      ...pki.settings,
      'sasl.enabled.mechanisms': 'PLAIN',
      'listener.name.sasl_ssl.plain.sasl.jaas.config': `${PLAIN} user_b="${at('env:WORD')}";`,
      'ssl.principal.mapping.rules': `RULE:${at('env:WORD')}/x/`,
    },
  });
  onTestFinished(() => broker.close());
  const logIn = async (listener: string, user: string, password: string) => {
    const client = await reach(portOf(broker, listener), listener === 'SASL_SSL' ? pki.tlsFor() : undefined);
    await authenticate(client, { mechanism: 'PLAIN', user, password }).finally(() => client.close());
  };
  await logIn('SASL_PLAINTEXT', 'a', 'hunter2');
  await logIn('SASL_SSL', 'b', 'hunter3');
  await expect(logIn('SASL_SSL', 'b', at('env:WORD'))).rejects.toThrow('Invalid username or password');

  const resource = { resourceType: 4, resourceName: '1' };
  for (const [name, value, message] of [
    ['listener.name.sasl_ssl.ssl.keystore.location', at('env:WORD'), 'has a placeholder'],
    ['log.cleanup.policy', at('env:WORD'), 'has a placeholder'],
    ['config.providers', 'env', 'Cannot update these configs dynamically'],
    ['config.providers.env.param.allowlist.pattern', '.*', 'cannot be set'],
    ['klamm.hidden.configs', '', 'Cannot update these configs dynamically'],
  ]) {
    const resources = [{ ...resource, configs: [{ name, value, configOperation: 0 }] }];
    const { responses } = await broker.send(IncrementalAlterConfigs, 1, { resources });
    expect(responses[0].errorMessage).toContain(message);
  }
  const { results } = await broker.send(DescribeConfigs, 4, {
    resources: [{ ...resource, configurationKeys: null }],
    includeSynonyms: true,
  });
  expect(results[0].configs.find(({ name }) => name === 'ssl.principal.mapping.rules')?.isSensitive).toBe(true);
  expect(JSON.stringify(results) + broker.output()).not.toContain('hunter');

  // Klamm's own commands read the KafkaClient section, and have the providers too.
  await broker.createTopic('seen');
  const client = { ...PROVIDERS, 'security.protocol': 'SASL_PLAINTEXT', 'sasl.mechanism': at('env:MECHANISM') };
  const lines = Object.entries(client).map((pair) => pair.join('='));
  const { stdout, stderr } = await runCommand([
    ...['env', `KAFKA_OPTS=${env.KAFKA_OPTS}`, 'MECHANISM=PLAIN', process.execPath, 'bin/klamm.js', 'topics', '--list'],
    ...['--bootstrap-server', `${HOST}:${portOf(broker, 'SASL_PLAINTEXT')}`],
    ...['--command-config', pki.write('client.properties', lines.join('\n'))],
  ]);
  expect({ stdout, stderr }).toEqual({ stdout: 'seen\n', stderr: '' });
});
