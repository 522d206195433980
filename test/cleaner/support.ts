import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { buildBatch } from '../../src/record/build.ts';
import { buildMarker, readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute, readHeader } from '../../src/record/header.ts';
import { type CleanedGroup, cleanJob } from '../../src/storage/cleaner/clean-job.ts';
import { pathOf, SEGMENT_KINDS } from '../../src/storage/format/file-names.ts';
import { encodeAborted } from '../../src/storage/format/index-format.ts';
import { planCleaning } from '../../src/storage/policy/cleaning.ts';
import { testMachine } from '../support/test-machine.ts';

export const DIR = '/logs/t-0';

export const CONFIG = {
  compacts: true,
  deleteRetentionMs: 1000,
  indexIntervalBytes: 4096,
  maxAgeMs: Infinity,
  maxCompactionLagMs: Infinity,
  minCleanableDirtyRatio: 0,
  minCompactionLagMs: 0,
  segmentBytes: 1 << 20,
  segmentIndexBytes: 1 << 20,
};

/** Segment files with just enough around them to clean. `a=1` is a record, and a bare `a` a tombstone. */
export class TestLog {
  machine = testMachine();
  disk = this.machine.disk;
  clock = this.machine.clock;
  config;
  bases: number[] = [];
  endOffset = 0;
  state = { firstDirtyOffset: undefined, tombstonesDueAtMs: undefined };
  /** The first offset of each open transaction. */
  open = new Map<number, number>();

  constructor(config = {}) {
    this.config = { ...CONFIG, ...config };
    this.disk.makeDirectory(DIR);
    this.roll();
  }

  path = (base, kind = '.log', stage = '') => pathOf(DIR, base, kind, stage);
  file = (base, kind = '.log') => readFile(this.disk, this.path(base, kind));
  names = () => this.disk.list(DIR).map((entry) => entry.name);

  roll() {
    if (this.bases.at(-1) === this.endOffset) return this;
    this.bases.push(this.endOffset);
    return this.#append('.log', Buffer.alloc(0));
  }

  /** One batch. `?` is a null key, and `@5` sets a timestamp. */
  write(text: string, fields = {}) {
    const records = text.split(' ').map((word) => {
      const [pair, timestamp = this.clock.wallMs()] = word.split('@');
      const [key, value] = pair.split('=');
      const bytes = { key: key === '?' ? null : Buffer.from(key), value: value ? Buffer.from(value) : null };
      return { ...bytes, timestamp: Number(timestamp) };
    });
    this.#append('.log', buildBatch(records, { baseOffset: this.endOffset, leaderEpoch: 3, ...fields }));
    this.endOffset += records.length;
    return this;
  }

  transact(producerId: number, text: string, fields = {}) {
    if (!this.open.has(producerId)) this.open.set(producerId, this.endOffset);
    const producer = { producerId, producerEpoch: 0, baseSequence: 0, attributes: Attribute.transactional };
    return this.write(text, { ...producer, ...fields });
  }

  end(producerId: number, commits: boolean) {
    const [markerOffset, firstOffset] = [this.endOffset++, this.open.get(producerId)];
    this.open.delete(producerId);
    const fields = { producerId, producerEpoch: 0, coordinatorEpoch: 0, timestamp: this.clock.wallMs() };
    this.#append('.log', buildMarker({ ...fields, commits, baseOffset: markerOffset }));
    if (commits || firstOffset === undefined) return this;
    const lastStableOffset = Math.min(this.endOffset, ...this.open.values());
    return this.#append('.txnindex', encodeAborted([{ producerId, firstOffset, markerOffset, lastStableOffset }]));
  }

  #append(kind, bytes) {
    const base = this.bases.at(-1);
    writeFile(this.disk, this.path(base, kind), Buffer.concat([this.file(base, kind) ?? Buffer.alloc(0), bytes]));
    return this;
  }

  batches(bases = this.bases) {
    const batches = [];
    const bytes = Buffer.concat(bases.map((base) => this.file(base)));
    for (let at = 0; at < bytes.length; at += batches.at(-1).sizeBytes) {
      const header = readHeader(bytes, at);
      batches.push({ ...header, bytes: bytes.subarray(at, at + header.sizeBytes) });
    }
    return batches;
  }

  /** Such as `0:a=1 2:b 3:COMMIT`. */
  read() {
    const words = this.batches().flatMap(({ bytes }) => {
      const marker = readMarker(bytes);
      return readRecords(bytes).map(({ offset, key, value }) => {
        if (marker) return `${offset}:${marker.commits ? 'COMMIT' : 'ABORT'}`;
        return `${offset}:${key ?? '?'}${value ? `=${value}` : ''}`;
      });
    });
    return words.join(' ');
  }

  summary() {
    const segments = this.bases.map((baseOffset, index) => {
      const stamps = this.batches([baseOffset]).map((batch) => batch.maxTimestamp);
      const { sizeBytes, modifiedMs } = this.disk.stat(this.path(baseOffset));
      const times = { modifiedMs, maxTimestamp: Math.max(-1, ...stamps), firstBatchTimestamp: stamps[0] ?? -1 };
      return { baseOffset, endOffset: this.bases[index + 1] ?? this.endOffset, sizeBytes, ...times };
    });
    const lastStableOffset = Math.min(this.endOffset, ...this.open.values());
    return { logStartOffset: 0, highWatermark: this.endOffset, lastStableOffset, segments };
  }

  input(overrides = {}) {
    return {
      dir: DIR,
      log: this.summary(),
      config: this.config,
      firstDirtyOffset: this.state.firstDirtyOffset ?? 0,
      limitOffset: this.bases.at(-1),
      nowMs: this.clock.wallMs(),
      producers: [],
      hashKey: this.machine.random.bytes(16),
      dedupeBufferBytes: 1 << 20,
      ioBufferBytes: 8192,
      loadFactor: 0.9,
      maxBytesPerSecond: Infinity,
      ...overrides,
    };
  }

  /** One pass, with its groups swapped in. */
  async clean(overrides = {}) {
    const groups: CleanedGroup[] = [];
    const onReport = (group: CleanedGroup) => {
      groups.push(group);
      for (const kind of SEGMENT_KINDS) {
        for (const base of group.replaces) this.disk.remove(this.path(base, kind));
        const cleaned = this.path(group.baseOffset, kind, '.cleaned');
        if (this.disk.stat(cleaned)) this.disk.rename(cleaned, this.path(group.baseOffset, kind));
      }
      this.bases = this.bases.filter((base) => base === group.baseOffset || !group.replaces.includes(base));
    };
    const result = await this.machine.workers.run(cleanJob, this.input(overrides), { onReport });
    this.state = { firstDirtyOffset: result.cleanedUpToOffset, tombstonesDueAtMs: result.tombstonesDueAtMs };
    return { ...result, groups };
  }

  /** Carries out plans until one says to wait, and returns the number of passes. */
  async settle(overrides = {}) {
    for (let passes = 0; passes < 500; ) {
      const plan = planCleaning(this.summary(), this.config, this.state, this.clock.wallMs());
      if (plan.action === 'wait') return passes;
      if (plan.action === 'roll') this.roll();
      else await this.clean({ firstDirtyOffset: plan.firstDirtyOffset, limitOffset: plan.limitOffset, ...overrides });
      if (plan.action === 'clean') passes++;
    }
    throw new Error('Cleaning does not settle.');
  }
}
