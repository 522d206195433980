import { writeFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import type { File } from '../../src/platform/disk/disk.ts';
import { CachedFile, FileCache } from '../../src/platform/disk/file-cache.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { NotReady, whenReady } from '../../src/platform/disk/not-ready.ts';
import { linux } from '../../src/platform/linux.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { ManualClock, settle } from '../support/manual-clock.ts';

const MIB = 1 << 20;
const SIZE_MIB = 40;

/** A file whose page cache the test controls. As in Linux, a page counts as cached once its read has begun. */
function coldFile({ isBlind = false, canLoad = true } = {}) {
  const cached = new Set<number>();
  const loads: [fromMib: number, toMib: number][] = [];
  const disk = { gate: Promise.resolve(), keepsPages: true };
  const mibsOf = (position: number, lengthBytes: number) =>
    Array.from({ length: Math.ceil(lengthBytes / MIB) }, (_, at) => Math.floor(position / MIB) + at);
  const raw = {
    write: () => {},
    size: () => SIZE_MIB * MIB,
    isCached: (position, lengthBytes) => !isBlind && mibsOf(position, lengthBytes).every((mib) => cached.has(mib)),
    async load(position, lengthBytes) {
      loads.push([position / MIB, (position + lengthBytes) / MIB]);
      if (canLoad && disk.keepsPages) for (const mib of mibsOf(position, lengthBytes)) cached.add(mib);
      await disk.gate;
      return canLoad;
    },
    readAsync: vi.fn(async (target: Uint8Array) => target.length),
  } satisfies Partial<File>;
  const cache = new FileCache({ ...nodeDisk, open: () => raw as unknown as File }, new ManualClock(), 1024);
  const file = new CachedFile(cache, 'segment', 'read');
  /** Returns how often the read had to wait. */
  async function read(mib: number): Promise<number> {
    let waits = -1;
    await whenReady(() => {
      waits++;
      file.expectWarm(mib * MIB, MIB);
    });
    await settle();
    return waits;
  }
  return { cache, file, raw, disk, cached, loads, read };
}

describe('a read that the page cache lacks', () => {
  it.each([false, true])(
    'waits only at the start of a stream, and loads each byte once (blind: %s)',
    async (isBlind) => {
      const { read, loads, raw, cache } = coldFile({ isBlind });
      const waits: number[] = [];
      for (let mib = 0; mib < SIZE_MIB; mib++) waits.push(await read(mib));
      expect(waits.join('')).toBe('11'.padEnd(SIZE_MIB, '0'));
      expect(loads.map(([from]) => from)).toEqual([0, ...loads.slice(0, -1).map(([, to]) => to)]);
      expect(loads.at(-1)?.[1]).toBe(SIZE_MIB);
      expect(raw.readAsync).not.toHaveBeenCalled();
      expect([cache.pinnedFiles, cache.readsAhead]).toEqual([0, 0]);
    },
  );

  it('has nothing read ahead of it if it jumps about', async () => {
    const { read, loads } = coldFile();
    for (const mib of [20, 3, 11]) await read(mib);
    expect(loads.flat()).toEqual([20, 21, 3, 4, 11, 12]);
  });

  it('waits for a read ahead, though the kernel already counts its pages', async () => {
    const { read, file, disk, loads } = coldFile();
    await read(0);
    const waiting = read(1);
    disk.gate = new Promise(() => {});
    await waiting;
    expect(() => file.expectWarm(2 * MIB, MIB)).toThrow(expect.any(NotReady));
    expect(loads).toHaveLength(3);
  });

  it('notices that pages which were read a moment ago have left', async () => {
    const { read, cached } = coldFile();
    for (const mib of [5, 20]) await read(mib);
    expect(await read(5)).toBe(0);
    cached.clear();
    expect(await read(5)).toBe(1);
  });

  it('notices that pages which were written a moment ago have left', async () => {
    const { file, read, cached } = coldFile();
    file.write([], 0, 10 * MIB);
    cached.add(0);
    expect([await read(0), await read(5)]).toEqual([0, 1]);
  });

  it('ends even if its pages leave as soon as they come', async () => {
    const { read, disk } = coldFile();
    await read(20);
    disk.keepsPages = false;
    expect(await read(5)).toBe(1);
  });

  it('gets the error of a plain read if loading fails, also where that was first met ahead of it', async () => {
    const { read, raw } = coldFile({ canLoad: false });
    await read(0);
    raw.readAsync.mockImplementation(async (target: Uint8Array, position = 0) => {
      if (position >= 2 * MIB) throw new Error('EIO');
      return target.length;
    });
    await read(1);
    await expect(read(2)).rejects.toThrow('EIO');
  });
});

it.runIf(linux())('loads a range of a real file, also past its end, and says if it cannot', async () => {
  const dir = temporaryDir();
  writeFileSync(`${dir}/segment`, Buffer.alloc(MIB));
  const [file, directory] = [nodeDisk.open(`${dir}/segment`, 'read'), nodeDisk.open(dir, 'read')];
  onTestFinished(() => {
    file.close();
    directory.close();
  });
  expect(await file.load?.(MIB / 2, MIB)).toBe(true);
  expect(await directory.load?.(0, MIB)).toBe(false);
});
