// All that touches the store. A broker runs it on a thread of its own, so that neither loading an SDK, nor TLS, nor
// checksums hold up the event loop. Hence plain data in and out.
import { createHash } from 'node:crypto';
import { asBuffer } from '../../../platform/bytes.ts';
import type { File } from '../../../platform/disk/disk.ts';
import { readFile } from '../../../platform/disk/files.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { Listing, StoreConfig, Version, VersionPage } from '../../../platform/stores/object-store.ts';
import type { Service } from '../../../platform/threads/service.ts';
import { RateLimiter } from '../../../platform/time/rate-limiter.ts';
import { Attribute, NO_TIMESTAMP } from '../../../record/header.ts';
import { exactHeader } from '../../../record/upgrade.ts';
import { pathOf } from '../../format/file-names.ts';
import { findAborted } from '../../format/index-format.ts';
import { MemoryIndexer } from '../../format/indexer.ts';
import { decodeSnapshot, encodeSnapshot } from '../../format/producer-snapshot.ts';
import { CheckingCursor } from '../../scan/checking-cursor.ts';
import { DerivedFiles } from '../../scan/derived-files.ts';
import { ProducerStateManager } from '../../scan/producers.ts';
import { type Manifest, PART_NAMES, type Part, type PartName } from '../catalog.ts';
import { checksumOf } from '../keys.ts';
import { CHUNK_BYTES, type Chunk, encodeMap } from '../segment-map.ts';
import { StoreClient, type StoreMachine, type Versioning } from './store-client.ts';

const MAX_PIECE_BYTES = 1024 * 1024;

export interface Located extends Part {
  readonly key: string;
}

interface Run {
  readonly key: string;
  readonly parts: readonly (Part & { readonly into: Uint8Array })[];
}

export interface UploadOrder extends LocalSegment {
  /** The segment's key, without a suffix. */
  readonly key: string;
  /** The producer snapshot of the remote segment before this one. */
  readonly earlierSnapshot: Located | undefined;
}

export interface Upload extends Pick<Manifest, 'recordCount' | 'maxTimestamp' | 'firstBatchTimestamp' | 'parts'> {
  readonly endsInTransaction: boolean;
}

export type RemoteCalls = {
  list(dir: string, signal: AbortSignal): Promise<Listing>;
  get(key: string, signal: AbortSignal): Promise<Uint8Array | undefined>;
  /** Rejects with KLAMM_REMOTE_DAMAGED rather than give other bytes. */
  getPart(part: Located, signal: AbortSignal): Promise<Uint8Array>;
  /**
   * Reads parts that follow one another, each into memory that the caller shares, and checks them as `getPart` does.
   */
  fillParts(run: Run, signal: AbortSignal): Promise<void>;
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

export function remoteCalls(config: StoreConfig, machine: StoreMachine): RemoteCalls {
  const client = new StoreClient(config, machine);
  const limiter = new RateLimiter(machine.clock, 0);

  async function getPart({ key, ...part }: Located, signal: AbortSignal): Promise<Buffer> {
    if (part.sizeBytes === 0) return Buffer.allocUnsafeSlow(0);
    const bytes = await client.get(key, part, signal);
    if (bytes?.length === part.sizeBytes && checksumOf(bytes) === part.crc32c) return bytes;
    throw damaged(key, bytes && part);
  }

  async function fillParts({ key, parts }: Run, signal: AbortSignal): Promise<void> {
    const start = parts[0]?.position ?? 0;
    const readBytes = await client.fill(
      key,
      start,
      parts.map(({ into }) => asBuffer(into)),
      signal,
    );
    if (readBytes === undefined) throw damaged(key, undefined);
    const bad = parts.find(
      (part) => part.position + part.sizeBytes > start + readBytes || checksumOf(part.into) !== part.crc32c,
    );
    if (bad) throw damaged(key, bad);
  }

  function damaged(key: string, part: Part | undefined): KlammError {
    const fault = part ? `is damaged within bytes ${part.position} to ${part.position + part.sizeBytes}` : 'is missing';
    const advice = 'Put it back from a backup of the store, or pass over its records with `klamm delete-records`.';
    return new KlammError('KLAMM_REMOTE_DAMAGED', `${config.url}/${key} ${fault}. ${advice}`);
  }

  function put({ key, bytes }: { key: string; bytes: Uint8Array }, signal: AbortSignal): Promise<void> {
    const md5 = createHash('md5').update(bytes).digest('base64');
    async function* whole(): AsyncGenerator<Uint8Array> {
      yield bytes;
    }
    return client.put(key, () => ({ sizeBytes: bytes.length, md5, pieces: whole() }), signal);
  }

  async function* piecesOf(file: File, sizeBytes: number, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    for (let position = 0; position < sizeBytes; ) {
      // Under a low limit small pieces keep the connection from looking dead.
      const pieceBytes = Math.min(sizeBytes - position, MAX_PIECE_BYTES, Math.ceil(limiter.bytesPerSecond / 20));
      await Promise.all([limiter.take(pieceBytes, signal), machine.clock.nextTurn()]);
      signal.throwIfAborted();
      const piece = Buffer.allocUnsafeSlow(pieceBytes);
      if (file.read(piece, position) < pieceBytes)
        throw new KlammError('KLAMM_TRUNCATED', 'A segment shrank during its upload.');
      position += pieceBytes;
      yield piece;
    }
  }

  async function upload(order: UploadOrder, signal: AbortSignal): Promise<Upload> {
    const { key, sizeBytes, earlierSnapshot } = order;
    const file = machine.disk.open(pathOf(order.dir, order.baseOffset, '.log'), 'read');
    try {
      const earlier = async (): Promise<Buffer | undefined> => earlierSnapshot && getPart(earlierSnapshot, signal);
      const { md5, parts: contents, ...facts } = await surveySegment(machine, order, file, earlier, signal);
      await client.put(
        `${key}.log`,
        (signal) => ({ sizeBytes, md5, pieces: piecesOf(file, sizeBytes, signal) }),
        signal,
      );
      await put({ key: `${key}.indexes`, bytes: Buffer.concat(PART_NAMES.map((name) => contents[name])) }, signal);
      let end = 0;
      const parts = PART_NAMES.map((name) => {
        const { length } = contents[name];
        end += length;
        return [name, { position: end - length, sizeBytes: length, crc32c: checksumOf(contents[name]) }];
      });
      return { ...facts, parts: Object.fromEntries(parts) };
    } finally {
      file.close();
    }
  }

  return {
    list: (dir, signal) => client.list(dir, signal),
    get: (key, signal) => client.get(key, undefined, signal),
    getPart,
    fillParts,
    put,
    remove: (key, signal) => client.remove(key, signal),
    versioning: () => client.versioning(),
    listVersions: ({ start, from }, signal) => client.listVersions(start, from, signal),
    removeVersion: (version, signal) => client.removeVersion(version, signal),
    upload,
    async limitUploads(bytesPerSecond) {
      limiter.bytesPerSecond = bytesPerSecond;
    },
    close: () => client.close(),
  };
}

// One pass over a closed segment before it goes up. The batches are checked, and
// the indexes are made afresh, since the local copy may soon be the one that is gone.

interface LocalSegment {
  readonly dir: string;
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly indexIntervalBytes: number;
  /** The bases of this and the later segments that have a `.txnindex`. */
  readonly abortingOffsets: readonly number[];
}

interface Survey {
  md5: string;
  recordCount: number;
  maxTimestamp: number;
  firstBatchTimestamp: number;
  /** A transaction runs on past the segment's end. */
  endsInTransaction: boolean;
  parts: Record<PartName, Buffer>;
}

/** `earlierSnapshot` is asked for only if neither end of the segment has a sound snapshot on the disk. */
async function surveySegment(
  machine: StoreMachine,
  segment: LocalSegment,
  file: File,
  earlierSnapshot: () => Promise<Buffer | undefined>,
  signal: AbortSignal,
): Promise<Survey> {
  const { disk, clock } = machine;
  const { dir, baseOffset, endOffset, sizeBytes } = segment;
  const snapshotAt = (offset: number) => decodeSnapshot(readFile(disk, pathOf(dir, offset, '.snapshot')));
  const atEnd = snapshotAt(endOffset);
  const producers = new ProducerStateManager(
    atEnd ?? snapshotAt(baseOffset) ?? decodeSnapshot(await earlierSnapshot()),
  );

  const indexer = new MemoryIndexer(baseOffset, segment.indexIntervalBytes);
  const window = Buffer.allocUnsafeSlow(Math.min(sizeBytes, CHUNK_BYTES));
  const cursor = new CheckingCursor(file, segment, { window, derived: new DerivedFiles(disk, dir, segment) });
  const [md5, chunks] = [createHash('md5'), [] as Chunk[]];
  let gathered = Buffer.allocUnsafeSlow(Math.min(sizeBytes, CHUNK_BYTES));
  let open = { position: 0, sizeBytes: 0, endOffset: baseOffset, maxTimestamp: NO_TIMESTAMP };
  const closeChunk = (): void => {
    const bytes = gathered.subarray(0, open.sizeBytes);
    md5.update(bytes);
    chunks.push({ ...open, crc32c: checksumOf(bytes) });
    open = { ...open, position: open.position + open.sizeBytes, sizeBytes: 0, maxTimestamp: NO_TIMESTAMP };
  };
  const damaged = (cause: string): KlammError => {
    const place = `${pathOf(dir, baseOffset, '.log')}, byte ${cursor.position}`;
    return new KlammError(
      'KLAMM_CORRUPT_BATCH',
      `${place}: ${cause}. It is not uploaded. Run \`klamm verify --repair\`.`,
    );
  };

  let [recordCount, firstBatchTimestamp] = [0, NO_TIMESTAMP];
  for (let header = cursor.next(); header; header = cursor.next()) {
    if (open.sizeBytes > 0 && open.sizeBytes + header.sizeBytes > CHUNK_BYTES) {
      closeChunk();
      await clock.nextTurn();
      signal.throwIfAborted();
    }
    const batch = cursor.bytes();
    if (batch.length > gathered.length) gathered = Buffer.allocUnsafeSlow(batch.length);
    open.sizeBytes += batch.copy(gathered, open.sizeBytes);
    open.endOffset = header.lastOffset + 1;
    open.maxTimestamp = Math.max(open.maxTimestamp, header.maxTimestamp);
    indexer.add(header, cursor.position);
    if (cursor.position === 0) firstBatchTimestamp = header.maxTimestamp;
    if (!(header.attributes & Attribute.control)) recordCount += exactHeader(batch, header).recordCount;
    if (!atEnd) producers.replay(header, cursor);
  }
  if (cursor.damage) throw damaged(cursor.damage);
  if (open.sizeBytes > 0) closeChunk();

  const { offsetIndex, timeIndex } = indexer.finish();
  return {
    md5: md5.digest('base64'),
    recordCount,
    maxTimestamp: indexer.maxTimestamp,
    firstBatchTimestamp,
    endsInTransaction: producers.all().some(({ transactionFirstOffset }) => transactionFirstOffset >= 0),
    parts: {
      map: encodeMap({
        chunks,
        aborted: findAborted(disk, dir, segment.abortingOffsets, { fromOffset: 0, endOffset }),
      }),
      '.index': offsetIndex,
      '.timeindex': timeIndex,
      '.txnindex': readFile(disk, pathOf(dir, baseOffset, '.txnindex')) ?? Buffer.alloc(0),
      '.snapshot': encodeSnapshot(producers.all()),
    },
  };
}
