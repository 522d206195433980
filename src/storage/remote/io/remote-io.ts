// All that touches the store. A broker runs it on a thread of its own, so that neither loading an SDK, nor TLS, nor
// checksums hold up the event loop. Hence plain data in and out.

import { asBuffer } from '../../../platform/bytes.ts';
import { readFile } from '../../../platform/disk/files.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { Machine } from '../../../platform/machine.ts';
import type { Listing, StoreConfig, Version, VersionPage } from '../../../platform/stores/object-store.ts';
import type { Service } from '../../../platform/threads/service.ts';
import { pathOf } from '../../format/file-names.ts';
import { findAborted } from '../../format/index-format.ts';
import { decodeSnapshot, encodeSnapshot } from '../../format/producer-snapshot.ts';
import { CheckingCursor } from '../../scan/checking-cursor.ts';
import { DerivedFiles } from '../../scan/derived-files.ts';
import { ProducerStateManager } from '../../scan/producers.ts';
import { CHUNK_BYTES } from '../segment-map.ts';
import { type RewriteCalls, rewriteCalls } from './rewrite-calls.ts';
import { SegmentOutliner } from './segment-outline.ts';
import type { StoreMachine, Versioning } from './store-client.ts';
import { type Located, type Run, type SegmentFacts, type SurveyOrder, Transfer } from './transfer.ts';

export interface UploadOrder {
  /** The segment's key, without a suffix. */
  readonly key: string;
  readonly dir: string;
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly indexIntervalBytes: number;
  /** The bases of this and the later segments that have a `.txnindex`. */
  readonly abortingOffsets: readonly number[];
  /** The producer snapshot of the remote segment before this one. */
  readonly earlierSnapshot: Located | undefined;
  readonly survey: SurveyOrder | undefined;
}

interface Upload extends SegmentFacts {
  /** A transaction runs on past the segment's end. */
  readonly endsInTransaction: boolean;
}

export type RemoteCalls = RewriteCalls & {
  list(dir: string, signal: AbortSignal): Promise<Listing>;
  get(key: string, signal: AbortSignal): Promise<Uint8Array | undefined>;
  /** Rejects with KLAMM_REMOTE_DAMAGED rather than give other bytes. */
  getPart(part: Located, signal: AbortSignal): Promise<Uint8Array>;
  /**
   * Reads parts that follow one another, each into memory that the caller shares, and checks them as `getPart` does.
   */
  fillParts(run: Run, signal: AbortSignal): Promise<void>;
  /** Reads an object's first bytes into memory that the caller shares. Gives their count, unless there is no object. */
  fill(object: { key: string; target: Uint8Array }, signal: AbortSignal): Promise<number | undefined>;
  put(object: { key: string; bytes: Uint8Array }, signal: AbortSignal): Promise<void>;
  remove(key: string, signal: AbortSignal): Promise<void>;
  versioning(nothing: undefined): Promise<Versioning>;
  listVersions(page: { start: string; from: VersionPage['next'] }, signal: AbortSignal): Promise<VersionPage>;
  removeVersion(version: Version, signal: AbortSignal): Promise<void>;
  /** Uploads all of a segment's objects but the manifest, which the caller writes. */
  upload(order: UploadOrder, signal: AbortSignal): Promise<Upload>;
  limitUploads(bytesPerSecond: number): Promise<void>;
  close(): Promise<void>;
};

export type RemoteIo = Service<RemoteCalls>;

/** A thread that is busy starting, or loading an SDK, is not stuck. */
const MIN_STALL_MS = 10_000;

/** On the real machine the thread is `remote-thread.cjs` beside the bundle, so it runs only from a build. */
export function startRemoteIo(machine: Machine, store: StoreConfig): RemoteIo {
  const stallMs = Math.max(MIN_STALL_MS, 2 * store.timeoutMs);
  const stalled = new KlammError('KLAMM_REMOTE_FAILED', `${store.url} has not responded for ${stallMs} ms.`);
  const thread = { entry: new URL('./remote-thread.cjs', import.meta.url), data: store, stallMs, stalled };
  return machine.startService(thread, (own) => remoteCalls(store, own));
}

export function remoteCalls(config: StoreConfig, machine: StoreMachine): RemoteCalls {
  const transfer = new Transfer(config, machine);
  const { client, limiter } = transfer;
  return {
    ...rewriteCalls(transfer),
    list: (dir, signal) => client.list(dir, signal),
    get: (key, signal) => client.get(key, undefined, signal),
    getPart: (part, signal) => transfer.getPart(part, signal),
    fillParts: (run, signal) => transfer.fillParts(run, signal),
    fill: ({ key, target }, signal) => client.fill(key, 0, [asBuffer(target)], signal),
    put: ({ key, bytes }, signal) => transfer.put(key, bytes, signal),
    remove: (key, signal) => client.remove(key, signal),
    versioning: () => client.versioning(),
    listVersions: ({ start, from }, signal) => client.listVersions(start, from, signal),
    removeVersion: (version, signal) => client.removeVersion(version, signal),
    upload: (order, signal) => upload(transfer, order, signal),
    async limitUploads(bytesPerSecond) {
      limiter.bytesPerSecond = bytesPerSecond;
    },
    close: () => client.close(),
  };
}

/** The batches are checked, and the indexes are made afresh, since the local copy may soon be the one that is gone. */
async function upload(transfer: Transfer, order: UploadOrder, signal: AbortSignal): Promise<Upload> {
  const { disk } = transfer.machine;
  const { key, dir, baseOffset, endOffset, sizeBytes, earlierSnapshot, survey } = order;
  const path = pathOf(dir, baseOffset, '.log');
  const file = disk.open(path, 'read');
  try {
    const snapshotAt = (offset: number) => decodeSnapshot(readFile(disk, pathOf(dir, offset, '.snapshot')));
    const atEnd = snapshotAt(endOffset);
    const producers = new ProducerStateManager(
      atEnd ??
        snapshotAt(baseOffset) ??
        decodeSnapshot(earlierSnapshot && (await transfer.getPart(earlierSnapshot, signal))),
    );
    const outliner = new SegmentOutliner(baseOffset, order.indexIntervalBytes);
    const window = Buffer.allocUnsafeSlow(Math.min(sizeBytes, CHUNK_BYTES));
    const cursor = new CheckingCursor(file, order, { window, derived: new DerivedFiles(disk, dir, order) });
    for (let header = cursor.next(); header; header = cursor.next()) {
      outliner.add(cursor.bytes(), header);
      if (!atEnd) producers.replay(header, cursor);
      if (cursor.endsStep()) await transfer.pause(signal);
    }
    if (cursor.damage) {
      const fault = `${path}, byte ${cursor.position}: ${cursor.damage}.`;
      throw new KlammError('KLAMM_CORRUPT_BATCH', `${fault} It is not uploaded. Run \`klamm verify --repair\`.`);
    }
    const contents = {
      outline: outliner.finish(),
      aborted: findAborted(disk, dir, order.abortingOffsets, { fromOffset: 0, endOffset }),
      txnIndex: readFile(disk, pathOf(dir, baseOffset, '.txnindex')) ?? Buffer.alloc(0),
      snapshot: encodeSnapshot(producers.all()),
    };
    const facts = await transfer.putSegment({ key, baseOffset, file, survey, ...contents }, signal);
    return { ...facts, endsInTransaction: producers.all().some((each) => each.transactionFirstOffset >= 0) };
  } finally {
    file.close();
  }
}
