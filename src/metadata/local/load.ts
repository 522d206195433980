// Every change is synced before the next is written, so a crash can tear only the last batch of the last segment.
// Unreadable bytes with a sound batch after them are damage to something that was acknowledged.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { decode } from '../../protocol/codec.ts';
import { LeaderChangeMessage, VotersRecord } from '../../protocol/control-records.ts';
import { Reader } from '../../protocol/reader.ts';
import { readRecords } from '../../record/cursor.ts';
import { Attribute, type Batch } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { KRAFT_VERSION } from '../features.ts';
import { MetadataImage } from '../image.ts';
import { decodeRecord, type MetadataRecord } from '../records.ts';
import { UnprotectedGenerations } from '../stored-configs.ts';
import { batchAt, type ControlRecord, ControlType, soundBatches } from './format.ts';
import {
  damaged,
  FIRST_EPOCH,
  type LogEnd,
  listDir,
  listEndMarks,
  lostEnd,
  metadataDir,
  newerFormat,
  snapshotPath,
} from './metadata-dir.ts';

export interface ActiveSegment {
  path: string;
  /** The size leaves out any torn tail. */
  sizeBytes: number;
  /** The file's modification time after this process last wrote to it. */
  modifiedMs?: number | undefined;
}

export interface LoadedLog {
  replay: Replay;
  end: LogEnd;
  bytesSinceSnapshot: number;
  /** This is undefined if no segment reaches the end, as after a crash while a snapshot was being put in place. */
  active: ActiveSegment | undefined;
  tornTail: Buffer;
  /** Kafka formatted the directory and never ran, so the image comes from `bootstrap.checkpoint`. */
  isNew: boolean;
}

/** Reads a log directory's metadata. Writes nothing, and trusts no index. */
export function loadDirectory(disk: Disk, directory: string): LoadedLog {
  // The mark is read first, since a running broker moves it after it appends.
  const [mark] = disk.stat(directory) ? listEndMarks(disk, directory) : [];
  const log = loadLog(disk, metadataDir(directory));
  const { image } = log.replay;
  const bootstrap = `${directory}/bootstrap.checkpoint`;
  // Kafka keeps that file for ever. Beside partitions, an empty log is a lost one and not a new one.
  log.isNew = image.level === 0 && disk.stat(bootstrap) !== undefined && !hasPartitions(disk, directory);
  if (log.isNew) replaySnapshot(disk, bootstrap, log.replay);
  // A log without a level has lost its beginning too, which the caller reports.
  if (mark && image.level > 0 && log.end.offset < mark.offset) throw lostEnd(directory, log.end.offset, mark);
  image.dropOrphanedConfigs();
  const missing = image.missingPartition();
  if (missing) throw damaged(metadataDir(directory), `${missing} is missing`);
  return log;
}

function hasPartitions(disk: Disk, directory: string): boolean {
  return disk.list(directory).some(({ name, isDirectory }) => {
    return isDirectory && /-\d+$/.test(name) && `${directory}/${name}` !== metadataDir(directory);
  });
}

/** The newest snapshot and the log after it. */
export function loadLog(disk: Disk, dir: string): LoadedLog {
  const { segments, snapshots } = listDir(disk, dir);
  const snapshot = snapshots.at(-1);
  const startOffset = snapshot?.offset ?? 0;
  const log: LoadedLog = {
    replay: new Replay(),
    end: { offset: startOffset, epoch: Math.max(FIRST_EPOCH, ...snapshots.map(({ epoch }) => epoch)) },
    bytesSinceSnapshot: 0,
    active: undefined,
    tornTail: Buffer.alloc(0),
    isNew: false,
  };
  if (snapshot) replaySnapshot(disk, snapshotPath(dir, snapshot), log.replay);
  for (const [index, baseOffset] of segments.entries()) {
    const nextBaseOffset = segments[index + 1];
    if (nextBaseOffset !== undefined && nextBaseOffset <= startOffset) continue;
    const path = pathOf(dir, baseOffset, '.log');
    if (baseOffset > log.end.offset) throw damaged(path, `offsets ${log.end.offset} to ${baseOffset - 1} are missing`);
    const file = readFile(disk, path) ?? Buffer.alloc(0);
    let position = 0;
    let segmentEndOffset = baseOffset;
    for (const batch of soundBatches(file, baseOffset)) {
      position += batch.bytes.length;
      segmentEndOffset = batch.header.lastOffset + 1;
      log.end.epoch = Math.max(log.end.epoch, batch.header.leaderEpoch);
      if (segmentEndOffset <= startOffset) continue;
      if (batch.header.baseOffset !== log.end.offset)
        throw damaged(path, `no batch begins at offset ${log.end.offset}`);
      log.replay.add(batch, path);
      log.end.offset = segmentEndOffset;
      log.bytesSinceSnapshot += batch.bytes.length;
    }
    if (position < file.length && (nextBaseOffset !== undefined || hasBatchAfter(file, position))) {
      throw damaged(
        `${path}, byte ${position}`,
        `the batch at offset ${segmentEndOffset} is unreadable, and not the last`,
      );
    }
    log.active = segmentEndOffset === log.end.offset ? { path, sizeBytes: position } : undefined;
    log.tornTail = file.subarray(position);
  }
  return log;
}

function hasBatchAfter(file: Buffer, position: number): boolean {
  for (let at = position + 1; at < file.length; at++) if (batchAt(file, at)) return true;
  return false;
}

/** The highest offset and epoch that the directory shows any sign of, whoever wrote them. */
export function findEnd(disk: Disk, dir: string, known: LogEnd): LogEnd {
  const { segments, snapshots } = listDir(disk, dir);
  const end = { ...known };
  const note = (offset: number, epoch: number): void => {
    end.offset = Math.max(end.offset, offset);
    end.epoch = Math.max(end.epoch, epoch);
  };
  for (const { offset, epoch } of snapshots) note(offset, epoch);
  for (const baseOffset of segments) {
    note(baseOffset, FIRST_EPOCH);
    const file = readFile(disk, pathOf(dir, baseOffset, '.log')) ?? Buffer.alloc(0);
    for (const { header } of soundBatches(file, baseOffset)) note(header.lastOffset + 1, header.leaderEpoch);
  }
  return end;
}

/** Folds batches into an image, and notes what only a local log has: its quorum and Kafka's registrations. */
export class Replay {
  kraftVersion = 0;
  readonly image = new MetadataImage();
  /** The latest KRaftVersion and Voters records, which every snapshot must repeat. */
  readonly quorum = new Map<number, ControlRecord>();
  readonly brokerIds = new Set<number>();
  readonly controllerIds = new Set<number>();
  readonly unprotectedGenerations = new UnprotectedGenerations();
  voterIds: number[] | undefined;
  lastControlType: number | undefined;
  #transaction: MetadataRecord[] | undefined;
  #hasAborted = false;

  /** Kafka brings such a transaction's topics to life if any record follows it. */
  get hasFailedTransaction(): boolean {
    return this.#hasAborted || this.#transaction !== undefined;
  }

  add({ header, bytes }: Batch, path: string): void {
    try {
      for (const { key, value } of readRecords(bytes)) {
        // The bytes are copied, or the image would keep the whole file in memory.
        const message = Buffer.from(value ?? []);
        this.lastControlType = header.attributes & Attribute.control ? key?.readInt16BE(2) : undefined;
        if (this.lastControlType === undefined) this.#addData(decodeRecord(message));
        else this.#addControl({ type: this.lastControlType, value: message }, path);
      }
    } catch (error) {
      if (codeOf(error) === 'KLAMM_METADATA_UNSUPPORTED') throw error;
      throw damaged(path, `the batch at offset ${header.baseOffset} cannot be used (${messageOf(error)})`);
    }
  }

  #addControl(control: ControlRecord, path: string): void {
    const { type, value } = control;
    if (type > ControlType.voters) throw newerFormat(path, `a control record of type ${type}`);
    const kraftVersion = type === ControlType.kraftVersion ? value.readInt16BE(2) : 0;
    this.kraftVersion = Math.max(this.kraftVersion, kraftVersion);
    if (kraftVersion > KRAFT_VERSION) throw newerFormat(path, `kraft.version ${kraftVersion}`);
    if (type === ControlType.kraftVersion || type === ControlType.voters) this.quorum.set(type, control);
    if (type === ControlType.voters || type === ControlType.leaderChange) {
      // Both messages begin with their own version.
      const layout = type === ControlType.voters ? VotersRecord : LeaderChangeMessage;
      this.voterIds = decode(layout, value.readInt16BE(0), new Reader(value)).voters.map((voter) => voter.voterId);
    }
  }

  #addData(record: MetadataRecord): void {
    if (record.type === 'BeginTransaction' || record.type === 'AbortTransaction') {
      this.#hasAborted ||= this.#transaction !== undefined;
      this.#transaction = record.type === 'BeginTransaction' ? [] : undefined;
    } else if (record.type === 'EndTransaction') {
      for (const held of this.#transaction ?? []) this.#apply(held);
      this.#transaction = undefined;
    } else if (this.#transaction) {
      this.#transaction.push(record);
    } else {
      this.#apply(record);
    }
  }

  #apply(record: MetadataRecord): void {
    this.unprotectedGenerations.note(record, this.image);
    // Kafka's registrations stay out of the image, whose brokers are those of a cluster on etcd.
    if (record.type === 'RegisterBroker') this.brokerIds.add(record.brokerId);
    else if (record.type === 'UnregisterBroker') this.brokerIds.delete(record.brokerId);
    else if (record.type === 'RegisterController') this.controllerIds.add(record.controllerId);
    else if (record.type === 'UnregisterController') this.controllerIds.delete(record.controllerId);
    else this.image.apply(record);
  }
}

function replaySnapshot(disk: Disk, path: string, replay: Replay): void {
  let position = 0;
  for (const batch of soundBatches(readFile(disk, path) ?? Buffer.alloc(0), 0)) {
    replay.add(batch, path);
    position += batch.bytes.length;
  }
  if (position === 0 || replay.lastControlType !== ControlType.snapshotFooter) {
    throw damaged(`${path}, byte ${position}`, 'the snapshot breaks off before its end');
  }
  replay.image.dropOrphanedConfigs();
}
