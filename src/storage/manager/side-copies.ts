// What recovery, a repair or a start has put aside in a log directory. No log reads these, and they can be the only
// copy.
import { basename } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile, writeFile } from '../../platform/disk/files.ts';
import { codeOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Job, Steps } from '../../platform/threads/jobs.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { dirNameOf, fatedDirName, type PartitionName, parseDirName } from '../format/file-names.ts';
import { METADATA_DIR, readTopicId, TOPIC_ID_FILE } from '../format/meta-properties.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import type { CopyOrigin } from '../policy/side-copies.ts';
import { setAsideDir } from '../recovery/set-aside.ts';
import { offsetCountOf } from '../scan/bounds.ts';
import { CheckingCursor } from '../scan/checking-cursor.ts';

const COPY_NAME = /\.(damaged|original)$/;
const SEGMENT_NAME = /^\d{20}\./;
const BATCHES_NAME = /^\d{20}\.log($|\.swap$|\..*(damaged|original)$)/;

export interface CopiedFile {
  readonly path: string;
  readonly sizeBytes: number;
  readonly modifiedMs: number;
}

export interface SideCopy extends CopyOrigin {
  readonly path: string;
  /** A copy of a checkpoint, or of the metadata log, has no owner. */
  readonly owner: (PartitionName & { readonly topicId: Uuid | undefined }) | undefined;
  readonly sizeBytes: number;
  /** Only the files that hold batches are listed. */
  readonly files: readonly CopiedFile[];
}

/** A running broker may remove anything at any moment, and a directory may have failed. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error)) return undefined;
    throw error;
  }
}

function filesIn(disk: Disk, dir: string, pattern: RegExp): CopiedFile[] {
  const entries = unlessGone(() => disk.list(dir)) ?? [];
  return entries.flatMap(({ name, isDirectory }) => {
    const path = `${dir}/${name}`;
    const status = !isDirectory && pattern.test(name) ? unlessGone(() => disk.stat(path)) : undefined;
    return status ? { path, sizeBytes: status.sizeBytes, modifiedMs: status.modifiedMs } : [];
  });
}

/** A full disk may have had no room for `set-aside`, and then the copies lie beside the segments. */
function copiesOf(disk: Disk, dir: string): CopiedFile[] {
  return [...filesIn(disk, dir, COPY_NAME), ...filesIn(disk, setAsideDir(dir), COPY_NAME)];
}

const hasBatches = ({ path, sizeBytes }: CopiedFile): boolean => sizeBytes > 0 && BATCHES_NAME.test(basename(path));
const baseOffsetOf = (path: string): number => Number.parseInt(basename(path), 10);

function copyOf(file: CopiedFile, owner: SideCopy['owner']): SideCopy {
  const { path, sizeBytes } = file;
  return {
    kind: path.endsWith('.original') ? 'original' : 'set-aside',
    path,
    owner,
    sizeBytes,
    segmentOffset: owner && SEGMENT_NAME.test(basename(path)) ? baseOffsetOf(path) : undefined,
    files: owner && hasBatches(file) ? [file] : [],
  };
}

/** Yields what each wanted directory has, even if that is nothing, so that the caller can pause. */
export function* listSideCopies(
  disk: Disk,
  directory: string,
  isWanted: (name: (PartitionName & { isStray: boolean }) | undefined) => boolean,
): Generator<SideCopy[]> {
  if (isWanted(undefined)) {
    const files = [...filesIn(disk, directory, COPY_NAME), ...copiesOf(disk, `${directory}/${METADATA_DIR}`)];
    yield files.map((file) => copyOf(file, undefined));
  }
  for (const { name, isDirectory } of unlessGone(() => disk.list(directory)) ?? []) {
    const parsed = isDirectory && name !== METADATA_DIR ? parseDirName(name) : undefined;
    const isStray = parsed?.fate === 'stray';
    if (!parsed || (parsed.fate && !isStray) || !isWanted({ ...parsed, isStray })) continue;
    const path = `${directory}/${name}`;
    const copies = copiesOf(disk, path);
    const topicId = isStray || copies.length > 0 ? unlessGone(() => readTopicId(disk, path)) : undefined;
    const owner = { topic: parsed.topic, partition: parsed.partition, topicId };
    if (!isStray) {
      yield copies.map((file) => copyOf(file, owner));
      continue;
    }
    // An index may be a sparse file, whose size says nothing.
    const files = [...filesIn(disk, path, /\.log(\.swap)?$/), ...copies].filter(hasBatches);
    const sizeBytes = files.reduce((sum, file) => sum + file.sizeBytes, 0);
    yield [{ kind: 'stray', path, owner, sizeBytes, segmentOffset: undefined, files }];
  }
}

/** As `listSideCopies`, for the log directories of a running broker, whose other work goes on in between. */
export async function* findSideCopies(
  { disk, clock }: Pick<Machine, 'disk' | 'clock'>,
  directories: readonly { path: string; health: { failure: unknown } }[],
  isWanted: Parameters<typeof listSideCopies>[2],
  signal?: AbortSignal,
): AsyncGenerator<SideCopy> {
  for (const { path, health } of directories) {
    for (const copies of health.failure ? [] : listSideCopies(disk, path, isWanted)) {
      yield* copies;
      await clock.nextTurn();
      signal?.throwIfAborted();
    }
  }
}

function* extentOfFile(disk: Disk, path: string): Steps<OffsetSpan> {
  const data = disk.open(path, 'read');
  try {
    const bounds = { baseOffset: baseOffsetOf(path), endOffset: Infinity, sizeBytes: data.size() };
    const cursor = new CheckingCursor(data, bounds);
    let firstOffset: number | undefined;
    for (;;) {
      const header = cursor.next();
      if (cursor.position === 0) firstOffset = (header ?? plausibleHeaderAt(cursor))?.baseOffset;
      if (cursor.endsStep()) yield;
      if (header) continue;
      const to = cursor.damage ? (yield* cursor.skipCorruptRange()).to : undefined;
      if (!to) return { baseOffset: firstOffset ?? bounds.baseOffset, endOffset: endAfter(cursor) };
    }
  } finally {
    data.close();
  }
}

/** Returns the header of a torn or damaged batch, if it still agrees with itself and with the batch before. */
function plausibleHeaderAt({ file, position, nextOffset }: CheckingCursor) {
  const header = file.headerAt(position);
  return header && header.baseOffset >= nextOffset && offsetCountOf(header) === header.recordCount ? header : undefined;
}

/** Returns the end offset of a copy in which no good batch follows the cursor. */
function endAfter(cursor: CheckingCursor): number {
  const { file, position, nextOffset } = cursor;
  if (file.sizeBytes - position <= HEADER_BYTES || file.isZero(position, file.sizeBytes)) return nextOffset;
  const header = plausibleHeaderAt(cursor);
  return header && position + header.sizeBytes >= file.sizeBytes ? header.lastOffset + 1 : Infinity;
}

/** Finds the offsets of a copy that has files. Of a stray log's segments only the last is read. */
export const extentJob: Job<readonly string[], OffsetSpan> = {
  name: 'side-copy-extent',
  *run(paths, { disk }) {
    const segments = paths.filter((path) => path.endsWith('.log')).sort();
    let [baseOffset, endOffset] = [segments[0] === undefined ? Infinity : baseOffsetOf(segments[0]), 0];
    for (const path of [...segments.slice(-1), ...paths.filter((each) => !each.endsWith('.log'))]) {
      const extent = yield* extentOfFile(disk, path);
      baseOffset = Math.min(baseOffset, extent.baseOffset);
      endOffset = Math.max(endOffset, extent.endOffset);
    }
    return { baseOffset, endOffset };
  },
};

/** This comes before a replica that has moved away is deleted, since no other replica has what was set aside here. */
export function keepSideCopies(
  { disk, random }: Pick<Machine, 'disk' | 'random'>,
  directory: string,
  name: PartitionName,
): void {
  const dir = `${directory}/${dirNameOf(name)}`;
  if (!copiesOf(disk, dir).some(hasBatches)) return;
  const stray = `${directory}/${fatedDirName(name, 'stray', random)}`;
  // Renames need no room, and a replica may be leaving because its disk is full.
  if (disk.stat(setAsideDir(dir))) disk.rename(setAsideDir(dir), stray);
  else disk.makeDirectory(stray);
  for (const { path } of filesIn(disk, dir, COPY_NAME)) {
    disk.rename(path, `${stray}/${basename(path).replace(COPY_NAME, '.loose$&')}`);
  }
  const [id, keptId] = [`${dir}/${TOPIC_ID_FILE}`, `${stray}/${TOPIC_ID_FILE}`];
  if (!ifThereIsRoom(() => writeFile(disk, keptId, readFile(disk, id) ?? ''))) disk.rename(id, keptId);
  for (const path of [keptId, stray, directory]) disk.sync(path);
}
