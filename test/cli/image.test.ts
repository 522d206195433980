// The image's entry point and commands, laid out in a directory.
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { issue } from '../support/certificates.ts';
import { type Mounts, mount } from '../support/image.ts';
import { removeDir, spawnChild, temporaryDir } from '../support/leftovers.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';

const DOCKER = fileURLToPath(new URL('../../docker', import.meta.url));

async function container(variables: Record<string, string>, mounts: Mounts = {}) {
  const root = temporaryDir();
  onTestFinished(() => removeDir(root));
  await outputOf(runCommand([`${DOCKER}/lay-out`, root, `${process.getuid?.()}:${process.getgid?.()}`]));
  symlinkSync(KLAMM_COMMAND[1], join(root, 'usr/bin/klamm'));
  const env = {
    ...mount(root, mounts),
    PATH: `${root}/usr/bin:${dirname(process.execPath)}:/usr/bin:/bin`,
    KAFKA_KLAMM_HTTP_LISTENER: '127.0.0.1:0',
    ...variables,
  };
  const pairs = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  const inside = (command: readonly string[]) => [
    'env',
    '-i',
    '-C',
    root,
    ...pairs,
    `${DOCKER}/entrypoint`,
    ...command,
  ];
  return {
    root,
    run: (script: string) => runCommand(inside(['bash', '-c', script])),
    async start(...command: string[]) {
      const { child, exited } = spawnChild(inside(command), { stdio: ['ignore', 'pipe', 'pipe'] });
      const stop = () => {
        child.kill();
        return exited;
      };
      onTestFinished(async () => void (await stop()));
      let output = '';
      for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => (output += chunk));
      await until('the start', () => output.includes('Serving the console') || child.exitCode !== null);
      const port = /"port":(\d+)/.exec(output)?.[1];
      if (!port) throw new Error(output);
      return { server: `127.0.0.1:${port}`, stop };
    },
  };
}

const login = (protocol: string, mechanism: string, password: string) =>
  [
    `security.protocol=${protocol}`,
    `sasl.mechanism=${mechanism}`,
    `sasl.jaas.config=a.LoginModule required username="ann" password="${password}";`,
  ]
    .map((property) => `--command-property '${property}'`)
    .join(' ');

describe.runIf(process.platform === 'linux')('in the image', () => {
  const CONFLUENT = {
    KAFKA_PROCESS_ROLES: 'broker,controller',
    KAFKA_LISTENERS: 'PLAINTEXT://127.0.0.1:0',
    CLUSTER_ID: 'my-cluster',
  };

  test("health checks and set-up scripts call Kafka's tools, and the data outlives a restart", async () => {
    const { root, run, start } = await container(CONFLUENT, { volumes: ['/var/lib/kafka/data'] });
    const first = await start('etc/confluent/docker/run');
    const to = `--bootstrap-server ${first.server}`;
    const script = `set -e
      cub kafka-ready -b ${first.server} 1 20
      kafka-broker-api-versions ${to}
      opt/kafka/bin/kafka-cluster.sh cluster-id ${to}
      kafka-metadata-quorum ${to} describe --status
      kafka-topics ${to} --create --if-not-exists --topic orders --partition 2 --replication 1`;
    expect(await outputOf(run(script))).toMatch(/\(id: 1 .*Cluster ID: my-cluster.*LeaderId: +1.*Created topic/s);
    expect(await first.stop()).toBe(0);
    expect(readFileSync(join(root, 'var/lib/kafka/data/meta.properties'), 'utf8')).toContain('cluster.id=my-cluster');

    const { server } = await start();
    expect(await outputOf(run(`kafka-topics.sh --bootstrap-server ${server} --list`))).toBe('orders\n');
    expect(await run(`cub kafka-ready -b ${server} 2 0`)).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/has 1 brokers/),
    });
    expect(await outputOf(run(`kafka-features.sh --bootstrap-s ${server} describe --node 1`))).toContain(
      'share.version',
    );
    expect(await run('klamm kafka-tool kafka-delegation-tokens --describe')).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/has no kafka-delegation-tokens/),
    });
  });

  test("a directory with Confluent's empty cluster id is served, and keeps it", async () => {
    const { root, run, start } = await container(CONFLUENT);
    await (await start('start')).stop();
    const path = join(root, 'data/meta.properties');
    writeFileSync(path, readFileSync(path, 'utf8').replace('my-cluster', ''));
    const { server } = await start('start');
    expect(await outputOf(run(`kafka-cluster cluster-id -b ${server}`))).toBe('Cluster ID: \n');
  });

  test("Bitnami's users log in over its PEM files, after its first scripts", async () => {
    const { key, certificate } = issue({ CN: 'kafka' }, { hosts: ['127.0.0.1'] });
    const certs = 'bitnami/kafka/config/certs';
    const { run, start } = await container(
      {
        KAFKA_CFG_LISTENERS: 'SASL_SSL://127.0.0.1:0',
        KAFKA_NODE_ID_COMMAND: 'echo 5',
        KAFKA_TLS_TYPE: 'PEM',
        KAFKA_CLIENT_USERS: 'ann',
        KAFKA_CLIENT_PASSWORDS: 'secret',
      },
      {
        volumes: ['/bitnami/kafka'],
        files: {
          [`/${certs}/kafka.keystore.key`]: key,
          [`/${certs}/kafka.keystore.pem`]: certificate,
          '/docker-entrypoint-initdb.d/a.sh': 'export KAFKA_CFG_BROKER_RACK=east',
        },
      },
    );
    const { server } = await start('opt/bitnami/scripts/kafka/run.sh');
    const trust = `--command-property ssl.truststore.location=${certs}/kafka.keystore.pem`;
    const check = (mechanism: string, password: string) =>
      run(
        `kafka-broker-api-versions.sh --bootstrap-server ${server} ${trust} ${login('SASL_SSL', mechanism, password)}`,
      );
    expect(await outputOf(check('PLAIN', 'secret'))).toContain('(id: 5 rack: east)');
    expect(await outputOf(check('SCRAM-SHA-512', 'secret'))).toContain('(id: 5');
    expect(await check('PLAIN', 'bitnami')).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/authentication/i),
    });
  });

  test("users that Kafka's tools add before the start exist after it", async () => {
    const { root, run, start } = await container({
      KAFKA_ZOOKEEPER_CONNECT: '127.0.0.1:1',
      KAFKA_LISTENERS: 'SASL_PLAINTEXT://127.0.0.1:0',
      KAFKA_ADVERTISED_LISTENERS: 'SASL_PLAINTEXT://127.0.0.1:0',
      KAFKA_SASL_ENABLED_MECHANISMS: 'SCRAM-SHA-256,SCRAM-SHA-512',
    });
    const add = `kafka-configs --zookeeper 127.0.0.1:1 --alter --entity-type users --entity-name ann \
      --add-config 'SCRAM-SHA-512=[iterations=8192,password=two]'`;
    const { server } = await start(
      'bash',
      '-ec',
      `kafka-storage format -t abc -c any --add-scram 'SCRAM-SHA-256=[name=ann,password=one]'
      ${add}
      exec kafka-server-start ${root}/etc/kafka/kafka.properties`,
    );
    const id = (mechanism: string, password: string) =>
      run(`kafka-cluster cluster-id -b ${server} ${login('SASL_PLAINTEXT', mechanism, password)}`);
    expect(await outputOf(id('SCRAM-SHA-256', 'one'))).toBe('Cluster ID: abc\n');
    expect(await outputOf(id('SCRAM-SHA-512', 'two'))).toBe('Cluster ID: abc\n');
    expect(await id('SCRAM-SHA-512', 'one')).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/authentication/i),
    });

    mount(root, { files: { '/proc/1/cmdline': 'node\0/usr/local/bin/klamm\0start\0' } });
    expect(await run(add)).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/use --bootstrap-server/) });
  });
});
