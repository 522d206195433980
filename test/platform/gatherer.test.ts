import { expect, test } from 'vitest';
import { Gatherer } from '../../src/platform/net/threads/gatherer.ts';
import { seededRandom } from '../support/random.ts';

const SIZES = [0, 1, 3, 100, 5000, 40_000, 300_000, (2 << 20) + 1];

test.each([1, 2, 3, 4, 5, 6])('passes every byte on once, and calls only whole frames whole: seed %i', (seed) => {
  const random = seededRandom(seed);
  const frames = Array.from({ length: 60 }, (_, index) => {
    const frame = Buffer.alloc(4 + SIZES[random.below(SIZES.length)], index + 1);
    frame.writeUInt32BE(frame.length - 4);
    return frame;
  });
  const stream = Buffer.concat(frames);
  const starts = frames.reduce((all, { length }, at) => all.concat(all[at] + length), [0]);
  // The socket is taken over in the middle of the first frame.
  let passedBytes = 4;
  let wholeBytes = 0;
  const gatherer = new Gatherer(frames[0].length - 4, (bytes, framesAt, framesEnd) => {
    expect(bytes.equals(stream.subarray(passedBytes, passedBytes + bytes.length))).toBe(true);
    if (framesEnd > framesAt)
      expect(starts).toEqual(expect.arrayContaining([passedBytes + framesAt, passedBytes + framesEnd]));
    wholeBytes += framesEnd - framesAt;
    passedBytes += bytes.length;
  });
  gatherer.gathers = true;
  for (let at = 4; at < stream.length; ) {
    const target = gatherer.nextTarget();
    if (random.below(30) === 0) gatherer.giveUp();
    const nearStart = (starts.find((start) => start > at) ?? 0) + random.below(6) - at;
    const wantedBytes = [1, nearStart, 1 + random.below(400_000)][random.below(3)];
    const sizeBytes = stream.copy(target, 0, at, Math.min(stream.length, at + wantedBytes));
    gatherer.take(target.subarray(0, sizeBytes));
    at += sizeBytes;
  }
  expect(passedBytes).toBe(stream.length);
  expect(wholeBytes).toBeGreaterThan(300_000);
});
