import { describe, expect, test } from 'vitest';
import { removeEndMarks } from '../../src/metadata/local/metadata-dir.ts';
import { sideCopySweeperFor } from '../../src/node/open-node.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { explainNode } from '../../src/reports/explain/overview.ts';
import { explainTopic } from '../../src/reports/explain/topic.ts';
import { brokerSource } from '../../src/reports/source/broker.ts';
import { directorySource } from '../../src/reports/source/directory.ts';
import { reportSideCopy } from '../../src/reports/source/side-copies.ts';
import { visibleTo } from '../../src/reports/source/visible.ts';
import { planSideCopy } from '../../src/storage/policy/side-copies.ts';
import { sideCopiesText } from '../../src/tools/cli/reports/explain.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { soon, startRig } from '../replication/rig.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { erasureOf, filesWith } from '../support/purging.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf } from '../support/wire-batches.ts';
import { edit, flip } from '../verify/support.ts';
import { fileOf, fill, namesIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from './support.ts';

const CHECK_INTERVAL_MS = 300_000;
const STRAY = `/data/t-0.${'a'.repeat(32)}-stray`;

const lineOf = ({ kind, baseOffset, endOffset, reason }) => `${kind} ${baseOffset}-${endOffset} ${reason}`;

/** What the broker reports after its next check. */
async function afterCheck({ node, machine }: MemoryBroker) {
  await machine.clock.advance(CHECK_INTERVAL_MS);
  return (await explainNode(brokerSource(node.broker))).sideCopies.listed.map(lineOf);
}

function copyDir(disk: MemoryDisk, from: string, to: string) {
  disk.makeDirectory(to);
  for (const name of namesIn(disk, from)) writeFile(disk, `${to}/${name}`, readFile(disk, `${from}/${name}`));
}

/** Recovery has cut offsets 1 to 3, the last of them torn, and the log has since gone on to 13. */
async function withCutTail(settings = {}) {
  const first = await startWithTopic({ ...SMALL_SEGMENTS, ...settings });
  await fill(first, 4);
  const disk = first.machine.disk.kill();
  edit(disk, fileOf(0, '.log'), flip(300));
  edit(disk, fileOf(0, '.log'), (bytes) => bytes.subarray(0, -50));
  const broker = await startOn(disk);
  await fill(broker, 12);
  return broker;
}

/** An earlier replica of `t`, with offsets up to 7, lies beside the log. */
async function withStray() {
  const first = await startWithTopic();
  await fill(first, 7);
  const disk = await stop(first);
  copyDir(disk, '/data/t-0', STRAY);
  const broker = await startOn(disk);
  await fill(broker, 6);
  return broker;
}

test('shows a cut tail alike for a broker and a directory, in the overview and the topic', async () => {
  const broker = await withCutTail();
  const { disk, clock } = broker.machine;
  await broker.createTopic('other');
  for (const source of [brokerSource(broker.node.broker), directorySource({ disk, clock, path: '/data' })]) {
    const { sideCopies } = await explainNode(source);
    expect((await explainTopic(source, { topic: 't' })).sideCopies).toEqual(sideCopies);
    expect((await explainTopic(source, { topic: 'other' })).sideCopies.count).toBe(0);
    expect(sideCopiesText(sideCopies, false).join(' ').replace(/ +/g, ' ')).toBe(
      '1 copy outside the logs, 550 B /data/t-0/set-aside/00000000000000000000.log.200.damaged: 550 B, offsets 1-3 It was truncated from a log. It may be the only copy of its records. It is deleted once the log start offset, now 0, reaches 4.',
    );
  }
});

test('shows no copy of a topic to a user who may not describe that topic', async () => {
  const source = brokerSource((await withCutTail()).node.broker);
  const countFor = async (allowed: string) => {
    const rights = { has: (_operation, _type, name) => name === allowed };
    return (await explainNode(visibleTo(rights, source))).sideCopies.count;
  };
  expect([await countFor('t'), await countFor('other')]).toEqual([1, 0]);
});

test('removes a cut tail once the start has passed the last of its offsets, and not before', async () => {
  const broker = await withCutTail();
  await broker.deleteRecords('t', 3);
  expect(await afterCheck(broker)).toEqual(['set-aside 1-4 above-start-offset']);
  await broker.deleteRecords('t', 4);
  expect(await afterCheck(broker)).toEqual([]);
  expect(namesIn(broker.machine.disk, '/data/t-0/set-aside')).toEqual([]);
});

test('removes nothing while deletion is on hold', async () => {
  const broker = await startOn(await stop(await withCutTail()), { 'klamm.deletion.hold': true });
  await broker.deleteRecords('t', 7);
  expect(await afterCheck(broker)).toEqual(['set-aside 1-4 deletion-held']);
  expect(await afterCheck(await startOn(await stop(broker)))).toEqual([]);
});

test('keeps the copies of a compacted log, and bytes whose offsets cannot be read', async () => {
  const compacted = await withCutTail({ 'cleanup.policy': 'compact' });
  await compacted.node.broker.storage.compact(compacted.stored('t'));
  expect(await afterCheck(compacted)).toEqual(['set-aside 1-4 compacted']);

  const broker = await withCutTail();
  edit(broker.machine.disk, '/data/t-0/set-aside/00000000000000000000.log.200.damaged', flip(400 + 16));
  await broker.deleteRecords('t', 13);
  expect(await afterCheck(broker)).toEqual(['set-aside 1-null offsets-unknown']);
});

test("removes a repair's originals with their segment, even if their end is unreadable", async () => {
  const first = await startWithTopic();
  await fill(first, 13);
  const disk = await stop(first);
  edit(disk, fileOf(5, '.log'), (bytes) => bytes.fill(7, 800));
  await repair(disk, '/data');
  const broker = await startOn(disk);
  await broker.deleteRecords('t', 9);
  const derived = 'original null-null above-start-offset';
  expect(await afterCheck(broker)).toEqual(['original 5-null above-start-offset', derived, derived]);
  await broker.deleteRecords('t', 10);
  await afterCheck(broker);
  expect(await afterCheck(broker)).toEqual([]);
});

test('removes a stray replica once its own topic has deleted its records', async () => {
  const broker = await withStray();
  await broker.deleteRecords('t', 6);
  expect(await afterCheck(broker)).toEqual(['stray 0-7 above-start-offset']);
  await broker.deleteRecords('t', 7);
  expect(await afterCheck(broker)).toEqual([]);
  expect(namesIn(broker.machine.disk, '/data').filter((name) => name.startsWith('t-0'))).toEqual(['t-0']);
});

test('removes a stray replica with its topic', async () => {
  const broker = await withStray();
  await broker.deleteTopic('t');
  expect(await afterCheck(broker)).toEqual([]);
});

test('keeps the records of a topic that restored metadata lacks, whatever becomes of another with its name', async () => {
  const first = await startWithTopic();
  await first.deleteTopic('t');
  const disk = await stop(first);
  copyDir(disk, '/data/__cluster_metadata-0', '/backup');
  const second = await startOn(disk);
  await second.createTopic('t', SMALL_SEGMENTS);
  await fill(second, 7);
  const restored = await stop(second);
  restored.remove('/data/__cluster_metadata-0');
  copyDir(restored, '/backup', '/data/__cluster_metadata-0');
  removeEndMarks(restored, '/data');

  const broker = await startOn(restored);
  await broker.createTopic('t', SMALL_SEGMENTS);
  await fill(broker, 13);
  await broker.deleteRecords('t', 12);
  expect(await afterCheck(broker)).toEqual(['stray 0-7 topic-unknown']);
  await broker.deleteTopic('t');
  expect(await afterCheck(broker)).toEqual(['stray 0-7 topic-unknown']);
});

test('keeps what a replica has set aside when it moves away, under the id of its topic', async () => {
  const { rig, one, two } = await startRig();
  await one.append('t', batchOf('a=1'));
  two.disk.makeDirectory('/data/t-0/set-aside');
  const cut = batchOf('b=2 c=3', 1000, { baseOffset: 1 });
  writeFile(two.disk, '/data/t-0/set-aside/00000000000000000000.log.70.damaged', cut);
  const { machine, storage, replicas, controller, layers } = two.broker;
  const sweeper = sideCopySweeperFor(machine, storage, controller.image, replicas, () => layers);
  const listed = async () => (await sweeper.list()).map(reportSideCopy).map(lineOf);
  await rig.change('t', { leader: 1, replicas: [1, 3], isr: [1, 3] });
  await soon('the deletion', () => !two.disk.stat('/data/t-0'));
  expect(await listed()).toEqual(['stray 1-3 log-elsewhere']);
  await rig.change('t', { replicas: [1, 3, 2] });
  await rig.untilLevel('t');
  expect(await listed()).toEqual(['stray 1-3 above-start-offset']);
});

test('does not delete on the word of a start that it has only found there', () => {
  const owner = {
    state: 'here',
    logStartOffset: 70,
    oldestBaseOffset: 70,
    hasStartMoved: false,
    deletes: true,
  } as const;
  const facts = {
    copy: { kind: 'set-aside', segmentOffset: 0 },
    extent: { baseOffset: 0, endOffset: 13 },
    owner,
  } as const;
  expect(planSideCopy(facts, false)).toEqual({ action: 'keep', reason: 'start-unconfirmed' });
  expect(planSideCopy({ ...facts, owner: { ...owner, hasStartMoved: true } }, false).action).toBe('delete');
});

describe('erasures and the maximum age', () => {
  const MAX_AGE = { 'klamm.retention.max.ms': 60_000, 'retention.ms': -1 };

  /** A stray log and a cut tail each hold records that are 0, 20 and 40 s old. The tail begins with a damaged batch. */
  async function withCopies(settings = {}) {
    const first = await startWithTopic({ 'retention.ms': -1, ...settings });
    const nowMs = first.machine.clock.wallMs();
    await first.append('t', batchOf('flipped=Damaged', nowMs - 30_000));
    await first.append('t', batchOf('a=Newest b=Middle c=Oldest', [nowMs, nowMs - 20_000, nowMs - 40_000]));
    const disk = first.machine.disk.kill();
    copyDir(disk, '/data/t-0', STRAY);
    edit(disk, fileOf(0, '.log'), flip(65));
    return MemoryBroker.open(testMachine({ disk, clock: first.machine.clock }));
  }
  const copiesOf = ({ machine }, ...values) => values.map((value) => filesWith(machine.disk, value).length);

  test('an erasure takes its key from every copy, with what cannot be read, and a dry run only counts', async () => {
    const broker = await withCopies();
    const rule = { belowOffset: 0, erasures: [erasureOf({ keys: ['b'] })] };
    const purge = (dryRun) => broker.node.broker.copyPurger.purge({ topics: new Set('t'), ruleOf: () => rule, dryRun });
    const counted = await purge(true);
    expect(counted.map(({ tally, unreadableBytes }) => `${tally.erased} ${unreadableBytes}`).sort()).toEqual([
      '1 0',
      '1 82',
    ]);
    expect(copiesOf(broker, 'Middle')).toEqual([2]);
    expect(await purge(false)).toEqual(counted);
    expect(copiesOf(broker, 'Newest', 'Middle', 'Oldest', 'Damaged')).toEqual([2, 0, 2, 1]);
    expect(namesIn(broker.machine.disk, STRAY)).not.toContain('00000000000000000000.index');
  });

  test.each(['from the start', 'later'])(
    'records leave the copies on time under a maximum age set %s',
    async (when) => {
      const broker = await withCopies(when === 'later' ? {} : MAX_AGE);
      if (when === 'later') await broker.configure('t', MAX_AGE);
      const after = async (ms) => {
        await broker.machine.clock.advance(ms);
        return copiesOf(broker, 'Newest', 'Middle', 'Damaged', 'Oldest').join(' ');
      };
      const seen = [];
      for (const ms of [20_000, 5000, 5000, 5000, 5000, 5000, 15_000, 5000]) seen.push(await after(ms));
      expect(seen).toEqual(['2 2 2 2', '2 2 2 0', '2 2 2 0', '2 2 0 0', '2 2 0 0', '2 0 0 0', '2 0 0 0', '0 0 0 0']);
    },
  );
});
