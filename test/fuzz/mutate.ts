import type { SeededRandom } from '../support/random.ts';

/** Lengths, counts and varints at their edges, and the characters that part text. */
const EDGES = [
  ...'00 01 7f 80 ff 0000 7fff 8000 ffff fffe 00000000 7fffffff 80000000 ffffffff fffffffe 07ffffff'.split(' '),
  ...'7fffffffffffffff 8000000000000000 0020000000000000 001fffffffffffff ffffffffffffffff'.split(' '),
  ...'ffffffff07 ffffffff0f feffffff0f ffffff3f 8080808080 ffffffffffffffffff01'.split(' '),
].map((hex) => Buffer.from(hex, 'hex'));
const WORDS = [
  '\n',
  '\r\n',
  ' ',
  '\\',
  '\\\n',
  'a\\\n',
  '\\u',
  '=',
  ':',
  ',',
  '-',
  '99999999999999999',
  '${',
  '\ufeff',
  '__proto__',
];

function mutateOnce(random: SeededRandom, input: Buffer): Buffer {
  const at = random.below(input.length + 1);
  const span = Math.min(input.length - at, 1 + random.below(random.pick([2, 8, 80])));
  const splice = (removed: number, added: Buffer) =>
    Buffer.concat([input.subarray(0, at), added, input.subarray(at + removed)]);
  const over = (bytes: Buffer) => splice(bytes.length, bytes).subarray(0, input.length);
  const from = random.below(input.length + 1);
  return random.pick([
    () => over(Buffer.from([(input[at] ?? 0) ^ (1 << random.below(8))])),
    () => over(Buffer.from([(input[at] ?? 0) + random.pick([1, -1, 2, -2])])),
    () => over(random.pick(EDGES)),
    () => over(random.pick(EDGES)),
    () => over(random.bytes(span)),
    () => over(Buffer.alloc(span)),
    () => over(input.subarray(from, from + span)),
    () => splice(1, random.pick(EDGES)),
    () => splice(random.below(2), Buffer.from(random.pick(WORDS))),
    () => splice(0, input.subarray(from, from + span)),
    () => splice(span, Buffer.alloc(0)),
    () => Buffer.from(input.subarray(0, at)),
  ])();
}

/** A changed copy. */
export function mutate(random: SeededRandom, sample: Buffer): Buffer {
  let input = sample;
  for (let left = random.pick([1, 1, 1, 2, 2, 5]); left > 0; left--) input = mutateOnce(random, input);
  return input;
}

/** One short piece many times over, which is what makes a pattern or a loop quadratic. */
export function stretch(random: SeededRandom, sample: Buffer, sizeBytes: number): Buffer {
  const at = random.below(sample.length);
  const piece = random.chance(0.5) ? sample.subarray(at, at + 1 + random.below(3)) : random.pick(WORDS);
  return Buffer.concat([sample.subarray(0, at), Buffer.alloc(sizeBytes, piece), sample.subarray(at)]);
}
