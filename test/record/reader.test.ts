import { expect, test } from 'vitest';
import { AbortedFilter } from '../../src/record/aborted-filter.ts';
import { BatchCursor } from '../../src/record/batch-cursor.ts';
import { buildBatch } from '../../src/record/build.ts';
import { buildMarker } from '../../src/record/control.ts';
import { At, Attribute } from '../../src/record/header.ts';

const data = (baseOffset: number, producerId = -1): Buffer =>
  buildBatch([{ value: Buffer.from('v'), timestamp: 1 }], {
    baseOffset,
    producerId,
    attributes: producerId < 0 ? 0 : Attribute.transactional,
  });
const marker = (baseOffset: number, producerId: number, commits: boolean): Buffer =>
  buildMarker({ baseOffset, producerId, commits, producerEpoch: 0, coordinatorEpoch: 0, timestamp: 1 });

function walk(cursor: BatchCursor) {
  const offsets: number[] = [];
  for (let header = cursor.next(); header; header = cursor.next()) offsets.push(header.baseOffset);
  return { offsets, position: cursor.position, damage: cursor.damage, isMalformed: cursor.isMalformed };
}

test('frames bytes in memory as it frames a file, wherever they are cut off', () => {
  const whole = Buffer.concat([data(0), data(1), data(2)]);
  for (let length = 0; length <= whole.length; length++) {
    const bytes = whole.subarray(0, length);
    const file = { read: (target: Uint8Array, position: number) => bytes.copy(target, 0, position) };
    const inMemory = walk(BatchCursor.over(bytes));
    expect(inMemory).toEqual(walk(new BatchCursor(file, 0, length, Buffer.alloc(64))));
    expect(inMemory.offsets).toHaveLength(Math.floor((3 * length) / whole.length));
    expect(inMemory.isMalformed).toBe(false);
  }
});

test.each([
  ['an unknown format', (batch: Buffer) => batch.writeInt8(3, At.magic)],
  ['a negative format', (batch: Buffer) => batch.writeInt8(-1, At.magic)],
  ['a length below the header', (batch: Buffer) => batch.writeInt32BE(20, At.length)],
  ['a negative length', (batch: Buffer) => batch.writeInt32BE(-12, At.length)],
  ['only zeros', (batch: Buffer) => batch.fill(0)],
])('tells a batch with %s from a partial one', (_, damage) => {
  const [first, second] = [data(0), data(1)];
  damage(second);
  const walked = walk(BatchCursor.over(Buffer.concat([first, second])));
  expect(walked).toMatchObject({ offsets: [0], position: first.length, isMalformed: true });
});

test.each([
  ['an index', true],
  ['a fetch response', false],
])('hides markers and aborted batches by the list in %s', (_, knowsMarkers) => {
  const first = [data(0, 7), data(1, 8), data(2), marker(3, 7, false), data(4, 7), marker(5, 8, true)];
  const second = [marker(6, 7, true), data(7, 7), data(8, 8), marker(9, 7, false), marker(10, 8, true), data(11, 7)];
  const listed = [
    { producerId: 7, firstOffset: 7, markerOffset: 9 },
    { producerId: 7, firstOffset: 0, markerOffset: 3 },
  ];
  const filter = new AbortedFilter(knowsMarkers ? listed : listed.map(({ markerOffset: _, ...rest }) => rest));
  const cursor = BatchCursor.over(Buffer.concat([...first, ...second]));
  const shown: number[] = [];
  for (let header = cursor.next(); header; header = cursor.next()) {
    if (!filter.hides(header, cursor)) shown.push(header.baseOffset);
  }
  expect(shown).toEqual([1, 2, 4, 8, 11]);
});
