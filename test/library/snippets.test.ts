// Runs every `js` block of the pages for programs. One with no imports is a fragment, and is given a test broker.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { ROOT, runProgram } from '../support/user-project.ts';

const PAGES = ['README.md', 'docs/testing.md', 'docs/library.md'];

const withBroker = (fragment: string) => `
  import assert from 'node:assert/strict';
  import { Kafka } from 'kafkajs';
  import { startTestBroker } from 'klamm/testing';
  const broker = await startTestBroker({ topics: ['orders'] });
  const kafka = new Kafka({ brokers: [broker.bootstrapServers] });
  ${fragment}
  await broker.close();`;

const snippets = PAGES.flatMap((page) => {
  const text = readFileSync(ROOT + page, 'utf8');
  return [...text.matchAll(/^```js\n(.*?)^```$/gms)].map(({ 1: code, index }) => {
    return { page, line: text.slice(0, index).split('\n').length, code };
  });
});

test.each(snippets)('the snippet at line $line of $page runs', async ({ code }) => {
  const { exitCode, stdout, stderr } = await runProgram(/^import /m.test(code) ? code : withBroker(code));
  expect(exitCode, stdout + stderr).toBe(0);
});

test("the README's test of expiry and compaction is under 20 lines", () => {
  const { code } = snippets.find(({ page, code }) => page === 'README.md' && code.includes('advanceTime'));
  expect(code.trimEnd().split('\n').length).toBeLessThan(20);
});
