import { expect, it } from 'vitest';
import { BatchMaps } from '../../src/library/log/batch-maps.ts';
import type { CachedFile } from '../../src/platform/disk/file-cache.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';

const records = Array.from({ length: 1000 }, (_, timestamp) => ({ value: Buffer.alloc(100), timestamp }));
const batch = buildBatch(records);
/** A file with this batch over and over. */
const file = {
  read: (target: Buffer, position: number) => batch.copy(target, 0, position % batch.length),
} as CachedFile;

it('reads a small part of a batch for one record', () => {
  const maps = new BatchMaps();
  maps.note(file, 0, batch, readHeader(batch, 0));
  for (const by of ['lastOffset', 'maxTimestamp'] as const) {
    const offsets = readRecords(maps.excerpt(file, 0, by, 500) as Buffer).map(({ offset }) => offset);
    expect(offsets).toContain(500);
    expect(offsets.length).toBeLessThan(50);
  }
});

it('makes no map of a batch that fails its checksum', () => {
  const [maps, damaged] = [new BatchMaps(), Buffer.from(batch)];
  damaged[damaged.length - 2] = 1;
  maps.note(file, 0, damaged, readHeader(damaged, 0));
  expect(maps.excerpt(file, 0, 'lastOffset', 0)).toBeUndefined();
});

it('keeps to its limit, and goes on taking new maps', () => {
  const maps = new BatchMaps(10_000);
  const positions = Array.from({ length: 300 }, (_, at) => at * batch.length);
  for (const position of positions) maps.note(file, position, batch, readHeader(batch, 0));
  const held = positions.filter((position) => maps.excerpt(file, position, 'lastOffset', 0));
  expect(held.length).toBeLessThan(10);
  expect(held[0]).toBeGreaterThan(positions[100]);
});
