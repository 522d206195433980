import { describe, expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { readHeader } from '../../src/record/header.ts';
import { appendAsFollower } from '../../src/storage/log/append-as-follower.ts';
import type { Log } from '../../src/storage/log/log.ts';
import { LogState } from '../../src/storage/log/log-state.ts';
import { CACHING, failWhere, startOn, startWithTopic, stop } from '../storage/support.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

function appendAt(log: Log, baseOffset: number, leaderEpoch = 0): void {
  const bytes = batchOf('f=1');
  bytes.writeBigInt64BE(BigInt(baseOffset), 0);
  bytes.writeInt32BE(leaderEpoch, 12);
  appendAsFollower(log, [{ bytes, header: readHeader(bytes, 0) }]);
}

const offsetsOf = (log: Log) => [log.localLogStartOffset, log.highWatermark, log.logEndOffset, log.recoveryPoint];

describe('a log that is asked to break an invariant goes offline alone, and says which', () => {
  test.each<[string, string, (log: Log) => unknown]>([
    ['the high watermark must not pass the log end offset', 'offset 4', (log) => log.maybeIncrementHighWatermark(4)],
    ['the high watermark must not pass', 'offset NaN', (log) => log.maybeIncrementHighWatermark(Number.NaN)],
    ['the log start offset must not pass the high watermark', 'offset 3', (log) => log.maybeIncrementLogStartOffset(3)],
    ['the log start offset must not pass', 'offset 3', (log) => log.maybeIncrementLocalLogStartOffset(3)],
    ['the recovery point must not pass the log end offset', 'offset 4', (log) => log.maybeIncrementRecoveryPoint(4)],
    ['the recovery point of an open log must not fall', 'offset 0', (log) => log.lowerRecoveryPoint(0)],
    ['a leader epoch must not be negative', 'epoch -1', (log) => log.assignEpochStartOffset(-1)],
    ['an append must not go below the log end', 'offsets 2 to 2', (log) => expect(() => appendAt(log, 2)).toThrow()],
  ])('%s (%s)', async (invariant, given, breakIt) => {
    const broker = await startWithTopic(CACHING);
    await broker.createTopic('other');
    await broker.append('t', batchOf('a=1 b=2'));
    const { log } = broker.stored('t');
    appendAt(log, 2);
    breakIt(log);
    expect(log.failure.code).toBe('KLAMM_BROKEN_INVARIANT');
    expect(log.failure.message).toContain(invariant);
    expect(log.failure.message).toContain(`${given}; local log start offset 0, high watermark 2, log end offset 3,`);
    expect(offsetsOf(log)).toEqual([0, 2, 3, 0]);
    expect((await broker.produce('t', batchOf('c=3'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect((await broker.produce('other', batchOf('c=3'))).errorCode).toBe(ErrorCode.NONE);
    expect(await readShorthand(await startOn(await stop(broker)), 't')).toBe('0:a=1 1:b=2 2:f=1');
  });

  test('a leader must not append in an epoch that has ended', async () => {
    const broker = await startWithTopic();
    const { log } = broker.stored('t');
    log.assignEpochStartOffset(7);
    expect((await broker.produce('t', batchOf('a=1'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
    expect(log.failure.message).toMatch(/its log's latest leader epoch \(given epoch 0;.*latest leader epoch 7\)/);
    expect(log.logEndOffset).toBe(0);
  });

  const at = (epoch: number, startOffset: number) => ({ epoch, startOffset });
  test.each([
    ['the log start offset must not pass the log end offset', { logStartOffset: 6 }],
    ['the recovery point must not pass the log end offset', { recoveryPoint: 6 }],
    ['leader epochs must rise', { epochs: [at(2, 0), at(2, 3)] }],
    ['a leader epoch must not start after its end', { epochs: [at(1, 4), at(2, 3)] }],
    ['a leader epoch must not start after its end', { epochs: [at(1, 6)] }],
  ])('after a load, %s', async (invariant, wrong) => {
    const { context, dir, config } = (await startWithTopic()).stored('t').log;
    const loaded = { logStartOffset: 5, recoveryPoint: 5, epochs: [at(0, 5)], active: { nextOffset: 5 } };
    expect(new LogState(context, dir, loaded, config).failure).toBeUndefined();
    expect(new LogState(context, dir, { ...loaded, ...wrong }, config).failure?.message).toContain(invariant);
  });
});

test('lower offsets, gaps and a lower epoch for a new leader break no invariant', async () => {
  const { log } = (await startWithTopic()).stored('t');
  appendAt(log, 10, 5);
  appendAt(log, 2 ** 32, 6);
  expect([log.maybeIncrementHighWatermark(11), log.maybeIncrementHighWatermark(-1)]).toEqual([true, false]);
  for (const offset of [4, 2, -1]) log.maybeIncrementLogStartOffset(offset);
  log.assignEpochStartOffset(1);
  expect([log.failure, log.epochs.latestEpoch]).toEqual([undefined, 1]);
  expect(offsetsOf(log).slice(0, 3)).toEqual([4, 11, 2 ** 32 + 1]);
});

test('a roll over a gap that fails leaves the log end offset where it was', async () => {
  const broker = await startWithTopic();
  const { log } = broker.stored('t');
  appendAt(log, 0);
  failWhere(broker.machine.disk, /4294967296\.log$/, 'EMFILE');
  expect(() => appendAt(log, 2 ** 32)).toThrow('EMFILE');
  expect([log.failure, log.logEndOffset]).toEqual([undefined, 1]);
});

test('epochs that change while their checkpoint is being written are written again', async () => {
  const { log } = (await startWithTopic()).stored('t');
  const written: string[] = [];
  appendAt(log, 0, 1);
  log.assignEpochStartOffset(5);
  await log.saveEpochs(1, async () => log.truncateEpochsFromEnd());
  appendAt(log, 1, 3);
  await log.saveEpochs(2, async (text: string) => void written.push(text));
  expect(written).toEqual(['0\n2\n1 0\n3 1\n']);
});
