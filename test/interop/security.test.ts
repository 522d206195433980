// `--update` pins Kafka's answers anew, for test/security/like-kafka.test.ts.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { rightsTranscript } from '../security/rights-transcript.ts';
import { type Secured, startSecured } from '../security/secured.ts';
import { semanticsTranscript } from '../security/semantics-transcript.ts';
import { startKafka } from '../support/kafka-process.ts';

let kafka: Secured;

beforeAll(async () => {
  kafka = await startSecured('kafka', startKafka);
});
afterAll(() => kafka?.broker.close());

test('Kafka still gives the pinned answers to each request under each set of rights', async () => {
  await expect((await rightsTranscript(kafka)).text).toMatchFileSnapshot('../security/answers/rights.txt');
});

test('Kafka still gives the pinned answers on ACLs, users, logins and certificates', async () => {
  await expect(await semanticsTranscript(kafka)).toMatchFileSnapshot('../security/answers/semantics.txt');
});
