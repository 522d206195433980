import { describe, expect, it } from 'vitest';
import { batchOf } from '../support/wire-batches.ts';
import { checkHistory, checkReplicas } from './checker.ts';
import { History } from './history.ts';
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
final atomic 1 0 s:1`.split('\n');

/** The kinds of violation in the good history, less some lines and with others at its end. */
function kindsIn(without: string[], more: string[] = []) {
  expect(GOOD).toEqual(expect.arrayContaining(without));
  const history = new History();
  for (const line of [...GOOD.filter((one) => !without.includes(one)), ...more]) history.add(line);
  return [...new Set(checkHistory(history).map(({ kind }) => kind))];
}

describe('the checker of the fault test', () => {
  it('lets a record without an answer, and a commit without one, go either way', () => {
    expect(kindsIn([])).toEqual([]);
    expect(kindsIn([], ['final plain 0 2 a:6', 'final copies 0 4 a:6'])).toEqual([]);
    expect(kindsIn([], ['final atomic 0 4 s:6', 'final atomic 1 2 s:7'])).toEqual([]);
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
    ['a record that was not copied', ['final copies 0 2 a:3'], [], ['miscopied']],
    ['a record copied twice', [], ['final copies 0 4 a:3'], ['duplicated', 'miscopied']],
    ['a reader told of a truncation', [], ['error reader LogTruncationException plain-0'], ['client-failed']],
    ['a gap in the sequence of a transaction', [], ['error s OutOfOrderSequenceException 7'], ['client-failed']],
  ])('finds %s', (_, without, more, kinds) => {
    expect(kindsIn(without, more)).toEqual(kinds);
  });

  it('finds replicas that differ, and says from where', () => {
    const [first, second, other] = [
      batchOf('a=1'),
      batchOf('a=2', 1, { baseOffset: 1 }),
      batchOf('a=3', 1, { baseOffset: 1 }),
    ];
    const log = Buffer.concat([first, second]);
    expect(checkReplicas('plain-0', [log, log, log])).toEqual([]);
    for (const odd of [first, Buffer.concat([first, other])]) {
      expect(checkReplicas('plain-0', [log, log, odd])[0].detail).toMatch(/^plain-0, from offset 1;/);
    }
    expect(checkReplicas('plain-0', [log, Buffer.concat([log, Buffer.of(0)]), log])).toHaveLength(1);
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
