import { isDiskFull, withFile, writeFile } from '../../platform/disk/files.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Logger } from '../../platform/logger.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError } from '../../protocol/error-codes.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { Controller, type Decide, type MetadataLog } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import { soleLeaderRecord } from '../partition.ts';
import { MetadataAdmission } from '../read-image.ts';
import { firstSegment } from './format.ts';
import type { ActiveSegment } from './load.ts';
import { LocalMetadataLog } from './local-metadata-log.ts';
import { metadataDir, removeEndMarks } from './metadata-dir.ts';

/** A single node's controller, which is its metadata log's only writer. */
export class LocalController extends Controller {
  readonly #metadataLog: MetadataLog;
  #closing: Promise<void> | undefined;

  constructor(parts: { image: MetadataImage; metadataLog: MetadataLog; nodeId: number; logger: Logger }) {
    super(parts);
    this.#metadataLog = parts.metadataLog;
  }

  get end(): MetadataLog['end'] {
    return this.#metadataLog.end;
  }

  change<T>(decide: Decide<T>): Promise<T> {
    return this.enqueue(async () => {
      const { records, result } = decide(this.image);
      if (records.length === 0) return result;
      try {
        await this.#metadataLog.append(records);
      } catch (error) {
        throw error instanceof ApiError ? error : this.notStored(error);
      }
      await this.publish(records);
      return result;
    });
  }

  close(): Promise<void> {
    this.#closing ??= this.drain().then(() => this.#metadataLog.close());
    return this.#closing;
  }
}

export interface LocalMetadata {
  machine: Machine;
  /** The log directory that holds `__cluster_metadata-0`, already locked. */
  directory: string;
  nodeId: number;
  directoryId: Uuid;
}

/** With more partitions than this, the new epochs go into a snapshot and not into one batch. */
const MAX_APPENDED_TAKE_OVERS = 10_000;

/** Starts a metadata log. It may be repeated until the first change, and rejects a log that holds anything more. */
export async function formatMetadata(
  { machine, directory, nodeId, directoryId }: LocalMetadata,
  minInsyncReplicas = '1',
): Promise<void> {
  const { disk, clock } = machine;
  const dir = metadataDir(directory);
  const path = pathOf(dir, 0, '.log');
  const content = firstSegment(nodeId, directoryId, clock.wallMs(), minInsyncReplicas);
  disk.makeDirectory(dir);
  const hasOtherFiles = disk.list(dir).some(({ name }) => `${dir}/${name}` !== path);
  if (hasOtherFiles || (disk.stat(path)?.sizeBytes ?? 0) > content.length) {
    throw new KlammError(
      'KLAMM_ALREADY_FORMATTED',
      `${dir} already holds metadata, which formatting would destroy. Restore ${directory}/meta.properties, ` +
        'or choose an empty directory.',
    );
  }
  removeEndMarks(disk, directory);
  writeFile(disk, path, content);
  await Promise.all([path, dir, directory].map((each) => disk.syncAsync(each)));
}

interface OpenOptions extends LocalMetadata {
  snapshotBytes: number;
  /** An admission that has read the directory already saves reading it again. */
  admission?: MetadataAdmission;
}

/** Reads the metadata and makes this node the leader of every partition. A rejected directory is left untouched. */
export async function openLocalController(options: OpenOptions): Promise<Controller> {
  const { machine, directory, nodeId, snapshotBytes } = options;
  const { disk, logger } = machine;
  const dir = metadataDir(directory);
  const log = (options.admission ?? new MetadataAdmission(disk)).take(directory, nodeId);
  const { replay, active, tornTail, isNew } = log;
  const { image } = replay;

  if (isNew) {
    disk.makeDirectory(dir);
    await disk.syncAsync(directory);
  }
  if (active) {
    if (tornTail.length > 0) truncateTail(machine, active, tornTail);
    // A killed process may have left what was just read in the page cache alone.
    await Promise.all([disk.syncAsync(active.path), disk.syncAsync(dir)]);
  }

  const metadataLog = new LocalMetadataLog(machine, dir, snapshotBytes, log);
  const takeOvers = [...image.topics.values()].flatMap(({ id, partitions }) => {
    return partitions.map((_, index) => soleLeaderRecord(id, index, nodeId));
  });
  const records = [...takeOvers, ...replay.unprotectedGenerations.records];
  // A snapshot sheds what Kafka would trip over: its stale registration, with the fencing and the eligible leaders
  // that go with it, and a transaction that did not end.
  const wasKafkas = isNew || replay.brokerIds.size > 0 || replay.hasFailedTransaction;
  if (wasKafkas || !active || records.length > MAX_APPENDED_TAKE_OVERS) {
    for (const record of records) image.apply(record);
    await metadataLog.supersede();
  } else if (records.length > 0) {
    try {
      await metadataLog.append(records);
      for (const record of records) image.apply(record);
    } catch (error) {
      // The node already leads every partition, and must be able to start so that something can be deleted.
      if (!isDiskFull(error)) throw error;
      logger.warn(`${directory} is full, so the partitions keep their leader epochs.`);
    }
  }
  return Object.assign(new LocalController({ image, metadataLog, nodeId, logger }), {
    kraftVersion: replay.kraftVersion,
  });
}

/** Damage to the very last batch looks the same as a torn write, so the bytes are kept. */
function truncateTail({ disk, logger }: Machine, { path, sizeBytes }: ActiveSegment, tail: Buffer): void {
  const copy = `${path}.${sizeBytes}.damaged`;
  let fate = `are set aside in ${copy}`;
  try {
    writeFile(disk, copy, tail);
    disk.sync(copy);
  } catch (error) {
    fate = `could not be set aside (${messageOf(error)})`;
  }
  withFile(disk, path, 'write', (file) => file.truncate(sizeBytes));
  logger.warn(`${path} ends in an unfinished change, which is dropped. Its ${tail.length} bytes ${fate}.`);
}
