// `--update` pins Kafka's responses anew, for test/security/like-kafka.test.ts.

import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { rightsTranscript } from '../security/rights-transcript.ts';
import { aclOf, addUser, grant, type Secured, startSecured } from '../security/secured.ts';
import { semanticsTranscript } from '../security/semantics-transcript.ts';
import { startKlamm } from '../support/broker-process.ts';
import { startKafka } from '../support/kafka-process.ts';
import { until } from '../support/until.ts';

let kafka: Secured;

beforeAll(async () => {
  kafka = await startSecured('kafka', startKafka);
});
afterAll(() => kafka?.broker.close());

test('Kafka still gives the pinned responses to each request under each set of rights', async () => {
  await expect((await rightsTranscript(kafka)).text).toMatchFileSnapshot('../security/answers/rights.txt');
});

test('Kafka still gives the pinned responses on ACLs, users, logins and certificates', async () => {
  await expect(await semanticsTranscript(kafka)).toMatchFileSnapshot('../security/answers/semantics.txt');
});

test('users and their rights go from Kafka to Klamm, and back', async () => {
  const enrol = async ({ broker }: Secured, user: string) => {
    await addUser(broker, user);
    await grant(broker, [aclOf(user, `Describe Topic of-${user}*`)]);
  };
  const codesFor = async (secured: Secured, user: string) => {
    const client = await secured.as(user, 'SCRAM-SHA-512');
    const ask = (name: string) => client.send(Metadata, 12, { topics: [{ name }], allowAutoTopicCreation: false });
    return [(await ask(`of-${user}-1`)).topics[0].errorCode, (await ask('of-others')).topics[0].errorCode];
  };
  await enrol(kafka, 'elder');
  await kafka.broker.stop();
  const klamm = await startSecured('klamm', startKlamm, { directory: kafka.broker.directory });
  onTestFinished(() => klamm.broker.close());
  expect(await codesFor(klamm, 'elder')).toEqual([3, 29]);
  await enrol(klamm, 'younger');
  await klamm.broker.stop();
  await kafka.broker.start();
  // Kafka opens its listeners one by one.
  await until('the SASL listener', () => kafka.reach('SASL_PLAINTEXT').catch(() => false));
  for (const user of ['elder', 'younger']) expect(await codesFor(kafka, user)).toEqual([3, 29]);
});
