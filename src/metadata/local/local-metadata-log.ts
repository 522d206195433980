import { dirname } from 'node:path';
import type { Disk, File } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import { inTurns } from '../../platform/time/turns.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { changeTooLarge, type MetadataLog } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import { encodeRecords, type MetadataRecord } from '../records.ts';
import { toStored } from '../stored-configs.ts';
import { type ControlRecord, dataBatch, encodeSnapshot, MAX_BATCH_BYTES } from './format.ts';
import { type ActiveSegment, findEnd, type LoadedLog } from './load.ts';
import { type LogEnd, listDir, removeBefore, snapshotPath, writeEndMark } from './metadata-dir.ts';

// Kafka, started by mistake on a directory in use, writes to the metadata log before it finds the lock: it appends,
// or begins a segment. It writes where the log ended when it read it, and so over any change made since.
const CHECK_INTERVAL_MS = 1000;
/** Only a Kafka that was starting during a change can write over it, so the checks end. */
const CHECKS_PER_CHANGE = 60;

/**
 * A single node's metadata log: Kafka's metadata log, with one synced batch for each change.
 *
 * Whenever the files may not say what the image says, there is no active segment, and nothing is appended until a
 * snapshot of the image lies beyond all that they hold.
 */
export class LocalMetadataLog implements MetadataLog {
  readonly #machine: Machine;
  readonly #dir: string;
  readonly #snapshotBytes: number;
  readonly #image: MetadataImage;
  readonly #quorum: readonly ControlRecord[];
  #watch: ScheduledTask | undefined;
  #end: LogEnd;
  #active: ActiveSegment | undefined;
  #bytesSinceSnapshot: number;
  /** The last batch holds something that a start would not write again. */
  #endsInChange = false;
  #markPath: string | undefined;

  /** The caller has truncated the log's torn tail, and synced its active segment. */
  constructor(machine: Machine, dir: string, snapshotBytes: number, log: LoadedLog) {
    this.#machine = machine;
    this.#dir = dir;
    this.#snapshotBytes = snapshotBytes;
    this.#image = log.replay.image;
    this.#quorum = [...log.replay.quorum.values()].sort((a, b) => a.type - b.type);
    this.#end = log.end;
    this.#active = log.active;
    this.#bytesSinceSnapshot = log.bytesSinceSnapshot;
  }

  get end(): LogEnd {
    return this.#end;
  }

  async append(records: readonly MetadataRecord[]): Promise<void> {
    await this.#watch?.stop();
    await this.#append(records);
    this.#endsInChange = records.some(({ type }) => type !== 'PartitionChange');
    if (this.#endsInChange) this.#markEnd();
    let checksLeft = CHECKS_PER_CHANGE;
    const intervalMs = (): number => (checksLeft-- > 0 ? CHECK_INTERVAL_MS : Infinity);
    this.#watch = new ScheduledTask(this.#machine, { intervalMs }, () => this.#repair());
  }

  /** The change is stored by now, so a failure here must not reject it. */
  #markEnd(): void {
    try {
      this.#markPath = writeEndMark(this.#machine.disk, dirname(this.#dir), this.#end.offset, this.#markPath);
    } catch (error) {
      this.#markPath = undefined;
      this.#warn(`The end of ${this.#dir} was not marked`, error);
    }
  }

  async #append(records: readonly MetadataRecord[]): Promise<void> {
    const { disk, clock } = this.#machine;
    const values = encodeRecords(toStored(records, this.#image), this.#image.level);
    if (this.#bytesSinceSnapshot >= this.#snapshotBytes && this.#intactSegment()) await this.#shorten();
    const segment = this.#intactSegment() ?? (await this.supersede());
    const batch = dataBatch(values, this.#end, clock.wallMs());
    if (batch.length > MAX_BATCH_BYTES) throw changeTooLarge();
    const file = disk.open(segment.path, 'write');
    let isWritten = false;
    try {
      file.write([batch], segment.sizeBytes);
      isWritten = true;
      await file.syncAsync();
      // A slow disk defers the write, so the file has its new time only now.
      segment.modifiedMs = disk.stat(segment.path)?.modifiedMs;
      segment.sizeBytes += batch.length;
      this.#bytesSinceSnapshot += batch.length;
      this.#end.offset += values.length;
    } catch (error) {
      await this.#takeBack(file, segment, values.length, isWritten);
      throw error;
    } finally {
      // The outcome is settled by now, and a failure to close must not turn a stored change into a rejected one.
      await file.closeAsync().catch((error) => this.#warn(`${segment.path} did not close`, error));
    }
  }

  async close(): Promise<void> {
    await this.#watch?.stop();
    await this.#repair();
    if (this.#endsInChange && this.#active?.sizeBytes) await this.#seal();
    if (!this.#active) await this.supersede();
  }

  /** Appends a no-op, since damage to the last batch passes for a torn write and is dropped. */
  async #seal(): Promise<void> {
    this.#endsInChange = false;
    await this.#append([{ type: 'NoOp' }]).catch((error) => this.#warn(`${this.#dir} was not sealed`, error));
  }

  /** Undoes another program's writes. If this fails, the next change or the shutdown tries again. */
  async #repair(): Promise<void> {
    try {
      if (this.#active && !this.#intactSegment()) await this.supersede();
    } catch (error) {
      this.#warn(`${this.#dir} was not checked and repaired`, error);
    }
  }

  /** Replaces all that the directory holds with a snapshot of the image. */
  async supersede(): Promise<ActiveSegment> {
    this.#active = undefined;
    const { offset, epoch } = findEnd(this.#machine.disk, this.#dir, this.#end);
    // The snapshot goes one offset further, so that no snapshot or segment of its name can exist.
    this.#end = { offset: offset + 1, epoch };
    await this.#stageSnapshot();
    return this.#commitSnapshot();
  }

  #intactSegment(): ActiveSegment | undefined {
    const segment = this.#active;
    if (segment && !isAsLeft(this.#machine.disk, this.#dir, segment)) {
      this.#machine.logger.warn(`Another program has changed ${this.#dir}. A snapshot replaces what it wrote.`);
      this.#active = undefined;
    }
    return this.#active;
  }

  /**
   * A rejected change must not come to life at the next start. A file that has failed a sync is never trusted again.
   */
  async #takeBack(file: File, segment: ActiveSegment, recordCount: number, hasSyncFailed: boolean): Promise<void> {
    try {
      segment.modifiedMs = undefined;
      file.truncate(segment.sizeBytes);
      await file.syncAsync();
      if (!hasSyncFailed) return;
    } catch {
      // The snapshot below replaces this file.
    }
    this.#end.offset += recordCount;
    await this.supersede().catch((error) => {
      this.#machine.logger.error(
        `${segment.path} may hold a change that was rejected, and could not be repaired (${messageOf(error)}). ` +
          'Repair the disk and stop the broker cleanly, or that change may take effect at the next start.',
      );
    });
  }

  /** A disk too full for a snapshot may still take the small change that deletes a topic. */
  async #shorten(): Promise<void> {
    try {
      await this.#stageSnapshot();
    } catch (error) {
      this.#bytesSinceSnapshot = 0;
      this.#warn(`${this.#dir} got no snapshot, and keeps its log for now`, error);
      return;
    }
    await this.#commitSnapshot();
  }

  async #stageSnapshot(): Promise<void> {
    const { disk, clock } = this.#machine;
    const part = `${snapshotPath(this.#dir, this.#end)}.part`;
    try {
      // No change is made meanwhile, since each waits for this.
      const bytes = inTurns(clock, encodeSnapshot(this.#image, this.#quorum, this.#end.epoch, clock.wallMs()));
      writeFile(disk, part, bytes instanceof Promise ? await bytes : bytes);
      await disk.syncAsync(part);
    } catch (error) {
      await disk.removeAsync(part).catch((cause) => this.#warn(`${part} was not removed`, cause));
      throw error;
    }
  }

  async #commitSnapshot(): Promise<ActiveSegment> {
    const { disk } = this.#machine;
    const snapshot = snapshotPath(this.#dir, this.#end);
    const segment = { path: pathOf(this.#dir, this.#end.offset, '.log'), sizeBytes: 0 };
    this.#active = undefined;
    disk.rename(`${snapshot}.part`, snapshot);
    // A segment that outlived its snapshot would leave a gap in the log.
    await disk.syncAsync(this.#dir);
    writeFile(disk, segment.path, '');
    await disk.syncAsync(this.#dir);
    this.#active = segment;
    this.#bytesSinceSnapshot = 0;
    await removeBefore(disk, this.#dir, this.#end.offset).catch((error) => {
      this.#warn(`${this.#dir} keeps files that it no longer needs`, error);
    });
    return segment;
  }

  #warn(what: string, error: unknown): void {
    this.#machine.logger.warn(`${what}: ${messageOf(error)}`);
  }
}

/** Whether the log still ends with this segment, as it was left. */
function isAsLeft(disk: Disk, dir: string, { path, sizeBytes, modifiedMs }: ActiveSegment): boolean {
  const status = disk.stat(path);
  if (status?.sizeBytes !== sizeBytes || (modifiedMs !== undefined && status.modifiedMs !== modifiedMs)) return false;
  return pathOf(dir, listDir(disk, dir).segments.at(-1) ?? 0, '.log') === path;
}
