import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, test } from 'node:test';
import { openBank } from './bank.js';

let directory;
let bank;
beforeEach(async () => {
  directory = await mkdtemp(join(tmpdir(), 'bank-'));
  bank = await openBank(directory);
});
afterEach(async () => {
  await bank.close();
  await rm(directory, { recursive: true });
});

test('has its balances after a restart, from a snapshot and the events after it', async () => {
  await bank.deposit('ada', 1000);
  await Promise.all(Array.from({ length: 120 }, () => bank.transfer('ada', 'bo', 2)));
  await bank.close();
  bank = await openBank(directory);
  assert.deepEqual([bank.balanceOf('ada'), bank.balanceOf('bo'), bank.replayed], [760, 240, 40]);
});

test('lets only one of two transfers spend the same money', async () => {
  await bank.deposit('ada', 10);
  const outcomes = await Promise.allSettled([bank.transfer('ada', 'bo', 10), bank.transfer('ada', 'cy', 10)]);
  assert.deepEqual(
    outcomes.map(({ status }) => status),
    ['fulfilled', 'rejected'],
  );
});

test('tells a subscriber of past events, and then of new ones', async () => {
  await bank.deposit('ada', 10);
  const seen = [];
  for await (const { account, type } of bank.eventsSince(0)) {
    seen.push(`${account} ${type}`);
    if (seen.length === 1) await bank.transfer('ada', 'bo', 5);
    if (seen.length === 3) break;
  }
  assert.deepEqual(seen, ['ada deposited', 'ada sent', 'bo received']);
});
