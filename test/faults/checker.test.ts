import { describe, expect, it } from 'vitest';
import { batchOf } from '../support/wire-batches.ts';
import { checkHistory } from './checker.ts';
import { History } from './history.ts';
import { checkCompactedReplicas, checkDenseReplicas } from './replicas.ts';
import { FAULT_KINDS, planRounds } from './schedule.ts';

const GOOD = `send plain 0 a:0 -
send plain 0 a:3 -
send plain 0 a:6 -
ack plain 0 0 a:0
ack plain 0 1 a:3
end plain 0 1
end plain 0 2
send atomic 0 s:0 s/0
send atomic 1 s:1 s/0
ack atomic 0 0 s:0
ack atomic 1 0 s:1
committing s/0
committed s/0
send atomic 0 s:3 s/3
ack atomic 0 2 s:3
aborted s/3
send atomic 0 s:6 s/6
send atomic 1 s:7 s/6
committing s/6
error s ProducerFencedException There is a newer producer
send atomic 2 t:2 t/2
read plain 0 0 a:0
final plain 0 0 a:0
final plain 0 1 a:3
final copies 0 0 a:0
final copies 0 2 a:3
final atomic 0 0 s:0
final atomic 1 0 s:1
send trimmed 0 d:0 -
send trimmed 0 d:3 -
send trimmed 0 d:6 -
ack trimmed 0 0 d:0
ack trimmed 0 1 d:3
ack trimmed 0 2 d:6
start trimmed 0 0
deleting trimmed 0 1
deleted trimmed 0 1
start trimmed 0 1
deleting trimmed 0 2
final trimmed 0 2 d:6
send keyed 0 k:0 -
key k:0 deleted
send keyed 0 k:3 -
key k:3 changed
send keyed 0 k:6 -
tombstone k:6 deleted
send keyed 0 k:9 -
key k:9 changed
ack keyed 0 0 k:0
ack keyed 0 1 k:3
ack keyed 0 2 k:6
ack keyed 0 3 k:9
final keyed 0 3 k:9`.split('\n');

/** The kinds of violation in the good history, less some lines and with others at its end. */
function kindsIn(without: string[], more: string[] = []) {
  expect(GOOD).toEqual(expect.arrayContaining(without));
  const history = new History();
  for (const line of [...GOOD.filter((one) => !without.includes(one)), ...more]) history.add(line);
  return [...new Set(checkHistory(history).map(({ kind }) => kind))];
}

describe('the checker of the fault test', () => {
  it('lets a record without a response, and a commit without one, go either way', () => {
    expect(kindsIn([])).toEqual([]);
    expect(kindsIn([], ['final plain 0 2 a:6', 'final copies 0 4 a:6'])).toEqual([]);
    expect(kindsIn([], ['final atomic 0 4 s:6', 'final atomic 1 2 s:7'])).toEqual([]);
  });

  it('lets a deletion without a response go either way, and the cleaner be early or late', () => {
    const [trimmed, keyed] = ['final trimmed 0 2 d:6', 'final keyed 0 3 k:9'];
    expect(kindsIn([trimmed], ['start trimmed 0 2', 'start trimmed 0 1', 'final trimmed 0 1 d:3', trimmed])).toEqual(
      [],
    );
    expect(kindsIn([keyed], ['final keyed 0 0 k:0', 'final keyed 0 1 k:3', 'final keyed 0 2 k:6', keyed])).toEqual([]);
  });

  it('lets a deposed leader give the start from before a deletion', () => {
    expect(kindsIn([], ['deleted trimmed 0 2', 'start trimmed 0 1'])).toEqual([]);
  });

  it.each<[string, string[], string[], string[]]>([
    ['an acknowledged record that is gone', ['final plain 0 1 a:3', 'final copies 0 2 a:3'], [], ['lost']],
    ['a committed record that is gone', ['final atomic 1 0 s:1'], [], ['lost']],
    ['a record at another offset', ['final plain 0 1 a:3'], ['final plain 0 2 a:3'], ['moved']],
    [
      'a record stored twice',
      [],
      ['final plain 0 2 a:6', 'final plain 0 3 a:6', 'final copies 0 4 a:6', 'final copies 0 5 a:6'],
      ['duplicated'],
    ],
    [
      'records out of order',
      ['ack atomic 0 0 s:0', 'final atomic 0 0 s:0'],
      ['final atomic 0 0 s:6', 'final atomic 0 1 s:0', 'final atomic 1 2 s:7'],
      ['reordered'],
    ],
    ['a record that nobody sent', [], ['final atomic 2 0 x:1'], ['invented']],
    ['a record in another partition', [], ['final atomic 2 0 a:6'], ['invented']],
    ['an aborted record at the end', [], ['final atomic 0 2 s:3'], ['aborted-read']],
    [
      'an aborted record on the way',
      [],
      ['read atomic 0 0 s:0', 'read atomic 0 2 s:3'],
      ['aborted-read', 'unstable-read'],
    ],
    ['a record of a transaction left open', [], ['final atomic 2 0 t:2'], ['aborted-read']],
    ['half of a transaction', [], ['final atomic 0 4 s:6'], ['torn-transaction']],
    ['a record that was read and then went', [], ['read plain 0 1 a:3', 'read plain 0 2 a:6'], ['unstable-read']],
    ['a record that a reader missed', ['read plain 0 0 a:0'], ['read plain 0 1 a:3'], ['unstable-read']],
    ['a high watermark that fell', [], ['end plain 0 1'], ['watermark-fell']],
    ['an offset that two producers were given', [], ['send trimmed 0 e:0 -', 'ack trimmed 0 0 e:0'], ['offset-reused']],
    [
      'an offset that was read with another record',
      ['ack plain 0 0 a:0', 'read plain 0 0 a:0'],
      ['read plain 0 0 a:6'],
      ['unstable-read', 'offset-reused'],
    ],
    [
      "an aborted record's offset that another has",
      [],
      ['final atomic 0 2 s:6', 'final atomic 1 2 s:7'],
      ['offset-reused'],
    ],
    ['a start that fell below a deletion', [], ['start trimmed 0 0'], ['returned']],
    [
      'a deleted record at the end',
      ['final trimmed 0 2 d:6'],
      ['final trimmed 0 0 d:0', 'final trimmed 0 2 d:6'],
      ['returned'],
    ],
    [
      'a value that outlived its tombstone',
      ['final keyed 0 3 k:9'],
      ['final keyed 0 0 k:0', 'final keyed 0 3 k:9'],
      ['returned'],
    ],
    ['a start beyond every deletion', [], ['start trimmed 0 3'], ['lost']],
    ['a tiered log that passes for a shorter one', [], ['start tiered 0 40'], ['lost']],
    ['a record that went with a deletion below it', ['final trimmed 0 2 d:6'], [], ['lost']],
    ["a key's latest value that is gone", ['final keyed 0 3 k:9'], ['final keyed 0 1 k:3'], ['lost']],
    ['a record that was not copied', ['final copies 0 2 a:3'], [], ['miscopied']],
    ['a record copied twice', [], ['final copies 0 4 a:3'], ['duplicated', 'miscopied']],
    ['a reader told of a truncation', [], ['error reader LogTruncationException plain-0'], ['client-failed']],
    ['a gap in the sequence of a transaction', [], ['error s OutOfOrderSequenceException 7'], ['client-failed']],
  ])('finds %s', (_, without, more, kinds) => {
    expect(kindsIn(without, more)).toEqual(kinds);
  });
});

describe("the comparison of replicas' files", () => {
  const at = (baseOffset: number, records: string) => batchOf(records, 1, { baseOffset });
  const [first, second, third] = [at(0, 'a=1'), at(1, 'a=2'), at(2, 'b=1')];
  const log = [Buffer.concat([first, second, third])];
  const damaged = Buffer.from(second).fill(0xff, second.length - 2, second.length - 1);

  it('takes the same batches in other segments', () => {
    expect(checkDenseReplicas('plain-0', [log, [first, second, third]])).toEqual([]);
  });

  it.each([
    ['a short log', [first]],
    ['a hole', [first, third]],
    ['another record', [first, at(1, 'a=3'), third]],
    ['a damaged batch', [first, damaged, third]],
  ])('finds %s, and says from where', (_, odd) => {
    expect(checkDenseReplicas('plain-0', [log, log, odd])[0].detail).toMatch(/^plain-0, from offset 1;/);
  });

  it('finds bytes after the last batch', () => {
    expect(checkDenseReplicas('plain-0', [log, [Buffer.concat([...log, Buffer.of(0)])]])).toHaveLength(1);
  });

  it('looks only at the offsets that all have to hold', () => {
    expect(checkDenseReplicas('trimmed-0', [log, [second]], { startOffset: 1, endOffset: 2 })).toEqual([]);
    expect(checkDenseReplicas('trimmed-0', [log, [second]], { startOffset: 0, endOffset: 2 })).toHaveLength(1);
  });

  it('lets a compacted replica lack what has been overwritten or deleted', () => {
    expect(checkCompactedReplicas('keyed-0', [log, [second, third]])).toEqual([]);
    expect(checkCompactedReplicas('keyed-0', [[...log, at(3, 'a')], [third]])).toEqual([]);
  });

  it.each([
    ['lacks a latest value', [first, third], 'lacks offset 1'],
    ['has a value whose tombstone is gone', [...log, at(3, 'c=1')], 'lacks offset 3'],
    ['has another record', [at(1, 'a=3'), third], 'at offset 1'],
    ['is damaged', [damaged, third], 'damaged batch in replica 2'],
  ])('finds a compacted replica that %s', (_, odd, detail) => {
    expect(checkCompactedReplicas('keyed-0', [log, odd])[0].detail).toContain(detail);
  });
});

describe('the schedule of the fault test', () => {
  it('depends on the seed alone, and has every kind before it has one twice', () => {
    const plan = (seed: number) => planRounds(seed, FAULT_KINDS.length, FAULT_KINDS);
    expect(plan(7)).toEqual(plan(7));
    expect(plan(7)).not.toEqual(plan(8));
    const kinds = plan(7).flatMap(({ faults }) => faults.map(({ kind }) => kind));
    expect(kinds.sort()).toEqual([...FAULT_KINDS].sort());
  });
});
