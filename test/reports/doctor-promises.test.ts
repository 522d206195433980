// The doctor on Klamm's own retention.

import { describe, expect, test } from 'vitest';
import { examine } from '../../src/reports/doctor/examine.ts';
import { explainTopic } from '../../src/reports/explain/topic.ts';
import { cannotErase, order, SECRET } from '../erasure/support.ts';
import { outputOf } from '../support/run-command.ts';
import { Clinic, DAY, HOUR, MIB, MINUTE } from './clinic.ts';

async function writeHourly(broker: Clinic, hours: number, valueBytes = 100) {
  for (let hour = 0; hour < hours; hour++) {
    const writing = broker.write('t', { count: 2, valueBytes, key: (index) => `${broker.nowMs}-${index}` });
    // A write may wait for the budget, which needs the clock.
    await broker.machine.clock.advance(100);
    await writing;
    await broker.pass(HOUR - 100);
  }
}

async function startWith(settings: object, brokerSettings = {}) {
  const broker = await Clinic.start(brokerSettings);
  await broker.createTopic('t', { 'segment.ms': MINUTE, ...settings });
  return broker;
}

const kindsIn = async (broker: Clinic) => (await examine(broker.files)).findings.map(({ kind }) => kind);

describe('a topic that waits for groups', () => {
  test('names a group that has never committed, and those that have', async () => {
    const broker = await startWith({ 'klamm.retention.groups': 'biling,audit' });
    await broker.expectHealthy();
    await broker.write('t');
    for (const group of ['billing', 'audit']) await broker.commit(group, 't', 1);
    const { group, evidence, fixes } = await broker.diagnose('group-never-committed');
    expect([group, evidence[1]]).toEqual(['biling', expect.stringMatching(/have offsets here: billing\.$/)]);
    expect(await kindsIn(broker)).toEqual(['group-never-committed']);
    await broker.apply(fixes[1]);
    await broker.expectHealthy();
  });

  test.each(['slow', '*'])('under %s says when one holds back much, and warns of no loss', async (groups) => {
    const broker = await startWith({ 'klamm.retention.groups': groups, 'retention.ms': 10 * HOUR });
    await broker.commit('slow', 't', 1);
    await writeHourly(broker, 11);
    await broker.expectHealthy();
    await writeHourly(broker, 4);
    const { title, fixes } = await broker.diagnose('group-holds-back');
    expect(title).toMatch(/^Group slow holds back 1\.\d+ KiB of t$/);
    await broker.apply(fixes[2]);
    await broker.pass();
    expect(await broker.startOffset('t')).toBeGreaterThan(1);
    expect((await broker.findings()).map(({ kind }) => kind)).not.toContain('group-holds-back');
  });

  test('warns when the maximum age is about to beat the group, at the time given', async () => {
    const broker = await startWith({ 'klamm.retention.groups': 'slow', 'klamm.retention.max.ms': 10 * HOUR });
    await broker.commit('slow', 't', 1);
    await writeHourly(broker, 7);
    await broker.expectHealthy();
    await writeHourly(broker, 1);
    const { dueAtMs } = await broker.diagnose('max-age-beats-group');
    await broker.pass(Number(dueAtMs) - broker.nowMs - 1);
    expect(await broker.startOffset('t')).toBe(0);
    await broker.pass(1000);
    expect(await broker.startOffset('t')).toBe(2);
  });
});

describe('a maximum age', () => {
  test('ends the findings on a trickle and on timestamps in the future, as their fix', async () => {
    const broker = await startWith({
      'retention.ms': 2 * HOUR,
      'segment.ms': 7 * DAY,
      'message.timestamp.after.max.ms': 30 * DAY,
    });
    await writeHourly(broker, 4);
    const trickle = (await broker.diagnose('trickle-past-retention')).fixes[1];
    await broker.write('t', { atMs: broker.nowMs + 20 * DAY });
    const future = (await broker.diagnose('future-timestamps')).fixes[1];
    expect(future).toEqual(trickle);
    await broker.apply(future);
    await broker.machine.clock.advance(2 * MINUTE);
    await broker.expectHealthy();
    expect(await broker.startOffset('t')).toBe(6);
  });

  test('is overdue in a directory that no broker has run on, and under a hold', async () => {
    const broker = await startWith({ 'klamm.retention.max.ms': HOUR });
    await broker.write('t');
    await broker.write('t', { atMs: broker.nowMs - 2 * HOUR });
    await broker.expectHealthy();
    await broker.machine.clock.advance(MINUTE);
    expect(await kindsIn(broker), 'an emptied batch keeps its time').toEqual([]);
    await outputOf(broker.run('configs', '--alter', '--broker-defaults', '--add-config', 'klamm.deletion.hold=true'));
    await broker.pass(2 * HOUR);
    expect(await kindsIn(broker)).toEqual(['max-age-overdue', 'deletion-held']);
    await broker.apply((await broker.findings())[0].fixes[0]);
    await broker.expectHealthy();
  });
});

describe('a budget', () => {
  const BUDGETED = { 'klamm.log.dir.max.bytes': 3 * MIB, 'klamm.log.dir.reserve.bytes': 0 };

  test('that keeps less than retention.ms says so, and names a group that is about to lose by it', async () => {
    const broker = await startWith({}, BUDGETED);
    await writeHourly(broker, 20, 30_000);
    await broker.expectHealthy();
    await writeHourly(broker, 30, 30_000);
    const { title, fixes } = await broker.diagnose('budget-trims');
    expect(title).toMatch(/^The budget keeps only 1d 1\dh of t, whose retention is 7d$/);
    expect(await kindsIn(broker)).toEqual(['budget-trims']);
    await broker.apply(fixes[1]);
    await broker.expectHealthy();
    expect(await outputOf(broker.run('explain', 't'))).toMatch(
      /when the budget needs room.*Budget: \/data uses 2\.\d+ MiB/s,
    );

    await broker.commit('slow', 't', (await broker.startOffset('t')) + 2);
    await broker.apply((await broker.diagnose('group-near-retention')).fixes[0]);
    await broker.expectHealthy();
  });

  test('that a compacted topic will fill warns before it rejects records, and then too', async () => {
    const broker = await startWith(
      { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1, 'segment.ms': 7 * DAY },
      BUDGETED,
    );
    await writeHourly(broker, 20, 30_000);
    expect(await broker.diagnose('budget-rejects')).toMatchObject({ severity: 'warning' });
    await writeHourly(broker, 10, 30_000);
    await outputOf(
      broker.run('configs', '--alter', '--broker-defaults', '--add-config', `klamm.log.dir.max.bytes=${1.5 * MIB}`),
    );
    await broker.machine.clock.advance(10_000);
    const { severity, evidence, fixes } = await broker.diagnose('budget-rejects');
    expect([severity, evidence.join()]).toEqual(['critical', expect.stringContaining('compacted')]);
    expect(await kindsIn(broker)).toEqual(['budget-rejects']);
    await broker.apply(fixes[0]);
    expect(await broker.diagnose('budget-rejects')).toMatchObject({ severity: 'warning' });
  });
});

test('an erasure that cannot finish is a finding, and explain names it, on the broker and in its files', async () => {
  const broker = await startWith({});
  await broker.write('t', { key: () => SECRET });
  cannotErase(broker.machine.disk);
  const id = await order(broker);
  await broker.pass();
  const [finding] = (await broker.findings()).filter(({ kind }) => kind === 'erasure-unfinished');
  expect(finding).toMatchObject({ severity: 'critical', fixes: [{ commands: [['klamm', 'erase', '--receipt', id]] }] });
  expect(await kindsIn(broker)).toEqual(['erasure-unfinished']);
  for (const source of [broker.source, broker.files])
    expect((await explainTopic(source, { topic: 't' })).erasures).toMatchObject([{ id, topics: ['t'] }]);
  broker.machine.disk.before = () => {};
  await broker.machine.clock.advance(MINUTE);
  await broker.expectHealthy();
  expect(await kindsIn(broker)).toEqual([]);
});
