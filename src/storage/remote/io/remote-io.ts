// All that touches the store. A broker runs it on a thread of its own, so that neither loading an SDK, nor TLS, nor
// checksums hold up the event loop. Hence plain data in and out.

import { createHash } from 'node:crypto';
import { asBuffer } from '../../../platform/bytes.ts';
import type { File } from '../../../platform/disk/disk.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { Listing, StoreConfig, Version, VersionPage } from '../../../platform/stores/object-store.ts';
import type { Service } from '../../../platform/threads/service.ts';
import { RateLimiter } from '../../../platform/time/rate-limiter.ts';
import { pathOf } from '../../format/file-names.ts';
import { checksumOf } from '../document.ts';
import { type Manifest, PART_NAMES, type Part } from '../manifest.ts';
import { StoreClient, type StoreMachine, type Versioning } from './store-client.ts';
import { type LocalSegment, surveySegment } from './survey-segment.ts';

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
