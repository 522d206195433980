// Kafka's responses are pinned by test/interop/security.test.ts.
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { API_TABLE } from '../../src/server/api-table.ts';
import { startKlamm } from '../support/broker-process.ts';
import { rightsTranscript } from './rights-transcript.ts';
import { type Secured, startSecured } from './secured.ts';
import { semanticsTranscript } from './semantics-transcript.ts';

const pinned = (name: string) => readFileSync(new URL(`answers/${name}.txt`, import.meta.url), 'utf8');

let secured: Secured;

beforeAll(async () => {
  secured = await startSecured('klamm', startKlamm);
}, 60_000);
afterAll(() => secured?.broker.close());

test("every type of request gets Kafka's response with no rights, with all but one, and with the least it needs", async () => {
  const { text, apiNames } = await rightsTranscript(secured);
  expect(text).toBe(pinned('rights'));
  expect([...apiNames].sort()).toEqual(
    [...API_TABLE.values()].flatMap(({ api }) => (api.isOwn ? [] : api.name)).sort(),
  );
});

test("ACLs, users, logins and certificates get Kafka's responses", async () => {
  expect(await semanticsTranscript(secured)).toBe(pinned('semantics'));
});
