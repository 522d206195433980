import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Inbox } from '../../src/platform/net/inbox.ts';

const MAX_FRAME_BYTES = 100 << 20;

function framed(content: Buffer): Buffer {
  const frame = Buffer.concat([Buffer.alloc(4), content]);
  frame.writeInt32BE(content.length);
  return frame;
}

/** Feeds an inbox as Node would, which asks for the next target right after each read. */
class Feed {
  readonly inbox = new Inbox(MAX_FRAME_BYTES);
  readonly expected: Buffer[];
  rest: Buffer;
  #target = this.inbox.nextTarget();
  #isTuned: boolean;

  constructor(sizes: number[], isTuned: boolean, name: number) {
    this.expected = sizes.map((size, index) => Buffer.alloc(size, `<${name} ${index} of ${size}>`));
    this.rest = Buffer.concat(this.expected.map(framed));
    this.#isTuned = isTuned;
  }

  read(maxBytes: number, maxFrames: number): void {
    const sizeBytes = Math.min(maxBytes, this.rest.length, this.#target.length);
    if (sizeBytes > 0 && this.#isTuned) this.inbox.filled(this.#target, this.rest.copy(this.#target, 0, 0, sizeBytes));
    else if (sizeBytes > 0) this.inbox.append(this.rest.subarray(0, sizeBytes));
    this.rest = this.rest.subarray(sizeBytes);
    this.take(maxFrames);
    if (sizeBytes > 0 && this.#isTuned) this.#target = this.inbox.nextTarget();
    expect(this.#target.length).toBeGreaterThan(0);
  }

  take(maxFrames: number): void {
    const { inbox } = this;
    for (let taken = 0; taken < maxFrames && inbox.hasFrame; taken++) {
      const content = inbox.bytes.subarray(inbox.takeFrame(), inbox.at);
      expect(content.equals(this.expected.shift() as Buffer)).toBe(true);
    }
    inbox.keep();
  }
}

test('inboxes that share buffers give back their own frames, however reads and takes interleave', () => {
  const size = fc.oneof(fc.nat(40), fc.integer({ min: 32_755, max: 32_775 }), fc.nat(400_000), fc.nat(2_500_000));
  const stream = fc.tuple(fc.array(size, { maxLength: 8 }), fc.boolean());
  const step = fc.tuple(fc.nat(2), fc.oneof(fc.nat(6), size), fc.nat(3));
  fc.assert(
    fc.property(fc.tuple(stream, stream, stream), fc.array(step, { maxLength: 80, size: 'max' }), (streams, steps) => {
      const feeds = streams.map(([sizes, isTuned], name) => new Feed(sizes, isTuned, name));
      for (const [which, maxBytes, maxFrames] of steps) feeds[which].read(maxBytes, maxFrames);
      while (feeds.some(({ rest }) => rest.length > 0)) for (const feed of feeds) feed.read(Infinity, 1);
      for (const feed of feeds) feed.take(Infinity);
      expect(feeds.map(({ expected, inbox }) => expected.length + inbox.bytes.length)).toEqual([0, 0, 0]);
    }),
    { numRuns: 150 },
  );
});

test('makes room for a large frame only as its bytes come', () => {
  const inbox = new Inbox(MAX_FRAME_BYTES);
  const target = inbox.nextTarget();
  inbox.filled(target, target.writeInt32BE(MAX_FRAME_BYTES));
  inbox.keep();
  expect(inbox.nextTarget().buffer.byteLength).toBe(2 << 20);
});
