// A current librdkafka on a secured Kafka and a secured Klamm.
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { PASSWORD, type Secured, startSecured } from '../security/secured.ts';
import { LOGINS, letAliceIn, WAYS_IN, type WayIn, wrongPasswordMessage } from '../security/ways-in.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import type { Identity } from '../support/certificates.ts';
import { startKafka } from '../support/kafka-process.ts';
import { runCommand } from '../support/run-command.ts';
import { built } from './support.ts';

describe.each([
  ['klamm', startKlamm],
  ['kafka', startKafka],
] as const)('on %s, librdkafka', (kind, start) => {
  let secured: Secured;
  let alice: Identity;

  beforeAll(async () => {
    secured = await startSecured(kind, start);
    alice = await letAliceIn(secured);
  });
  afterAll(() => secured?.broker.close());

  function run(topic: string, { listener, protocol, mechanism }: WayIn, password = PASSWORD) {
    const properties = {
      'bootstrap.servers': `${HOST}:${secured.portOf(listener)}`,
      'security.protocol': protocol,
      'ssl.ca.pem': secured.pki.authority.certificate,
      'ssl.key.pem': alice.key,
      'ssl.certificate.pem': alice.certificate,
      ...(mechanism && { 'sasl.mechanism': mechanism, 'sasl.username': 'alice', 'sasl.password': password }),
    };
    const python = ['env', `PYTHONPATH=${built('python-libraries')}`, 'python3'];
    return runCommand([...python, join(import.meta.dirname, 'python/secure.py'), topic, JSON.stringify(properties)]);
  }

  test.each(WAYS_IN)('writes and reads in a group over $name', async (way) => {
    const topic = `in-${way.name}`;
    await secured.broker.createTopic(topic);
    expect(await run(topic, way)).toMatchObject({ exitCode: 0, stdout: `${topic}\n` });
  });

  test.each(LOGINS)("gets Kafka's error for a wrong password over $name", async (way) => {
    const { stdout } = await run('in-nothing', way, 'wrong');
    expect(stdout).toMatch(/^_AUTHENTICATION /);
    expect(stdout).toContain(wrongPasswordMessage(way));
  });
});
