import { basename, extname, resolve } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { FileWindow } from '../../storage/scan/file-window.ts';
import { type BatchItem, claimedFrameAt, describeBatch, located, recordsOf } from './batches.ts';
import { type Decoder, showControl } from './decoders.ts';
import {
  dumpOffsetIndex,
  dumpProducerSnapshot,
  dumpTimeIndex,
  dumpTransactionIndex,
  type IndexOptions,
} from './index-files.ts';
import { entry, type JsonObject, type LineItem, type RecordItem, type TextItem } from './items.ts';
import { type Long, plus } from './java.ts';

export type Item = BatchItem | RecordItem | TextItem;

/** Both ends of a range count. */
export interface Filter {
  fromOffset?: number | undefined;
  toOffset?: number | undefined;
  fromTime?: number | undefined;
  toTime?: number | undefined;
  key?: string | undefined;
}

export interface LogOptions {
  showsRecords: boolean;
  /** Undefined if keys and values are not shown. */
  decoder: Decoder | undefined;
  maxBytes: number | undefined;
  filter: Filter | undefined;
  /** This is called for each batch, also for one that the filter passes over. */
  onBatch?(position: number): void;
}

const isWithin = (value: Long, from = -Infinity, to = Infinity): boolean => value >= from && value <= to;

/** Matches the whole key, or one field of a decoded key, such as a group's id. */
function hasKey({ keyBytes, data }: RecordItem, wanted: string): boolean {
  const fields = (data?.key?.json as JsonObject | undefined)?.data ?? {};
  return (
    data?.key?.text === wanted || Object.values(fields).includes(wanted) || !!keyBytes?.equals(Buffer.from(wanted))
  );
}

function* decodedRecords(
  file: FileWindow,
  batch: BatchItem,
  { decoder, filter = {} }: LogOptions,
): Generator<RecordItem> {
  for (const record of recordsOf(file, batch)) {
    const { offset, keyBytes, valueBytes } = record;
    if (!isWithin(offset, filter.fromOffset, filter.toOffset)) continue;
    if (!isWithin(record.timestamp, filter.fromTime, filter.toTime)) continue;
    if (batch.v2?.isControl) record.control = showControl(keyBytes, valueBytes);
    else if (decoder) record.data = decoder(keyBytes, valueBytes, offset);
    if (filter.key === undefined || (!record.control && hasKey(record, filter.key))) yield record;
  }
}

/** A batch is shown only if one of its records is wanted. */
function* filteredBatch(file: FileWindow, batch: BatchItem, options: LogOptions): Generator<Item> {
  let isShown = false;
  for (const record of decodedRecords(file, batch, options)) {
    if (!isShown) yield batch;
    isShown = true;
    if (!options.showsRecords) return;
    yield record;
  }
}

/** Dumps a segment, or a snapshot of the metadata. */
function* dumpLogFile(file: FileWindow, options: LogOptions): Generator<Item> {
  const { filter, maxBytes } = options;
  const end = Math.min(file.sizeBytes, maxBytes ?? Infinity);
  const heading = `Non-consecutive offsets in ${resolve(file.path)}`;
  let position = 0;
  let previous: Long = -1;
  try {
    for (
      let frame = claimedFrameAt(file, 0, end);
      frame;
      position += frame.size, frame = claimedFrameAt(file, position, end)
    ) {
      options.onBatch?.(position);
      if (frame.lastOffset < (filter?.fromOffset ?? -Infinity)) continue;
      const batch = describeBatch(file, frame);
      if (filter) {
        const isOutside = (batch.v2?.baseOffset ?? -Infinity) > (filter.toOffset ?? Infinity);
        const isTooOld = batch.v2 && batch.maxTimestamp < (filter.fromTime ?? -Infinity);
        if (!isOutside && !isTooOld) yield* filteredBatch(file, batch, options);
        continue;
      }
      yield batch;
      if (!options.showsRecords) continue;
      for (const record of decodedRecords(file, batch, options)) {
        const text = record.offset !== plus(previous, 1) && `  ${previous} is followed by ${record.offset}`;
        if (text) yield { type: 'warning', heading, text };
        previous = record.offset;
        yield record;
      }
    }
  } catch (error) {
    throw located(error, file, position);
  }
  const size = file.sizeBytes - position;
  if (size === 0 || maxBytes !== undefined) return;
  const text = `Found ${size} invalid bytes at the end of ${basename(file.path)}`;
  yield { type: 'line', text, json: { type: 'invalid-bytes', position, size } };
}

export type DumpOptions = LogOptions & IndexOptions;

const OTHER_KINDS = ['.index', '.timeindex', '.snapshot', '.txnindex'];
/** This window suits a file in which the reads jump about. */
const SMALL_WINDOW_BYTES = 4096;

/** A `.damaged` file is a part of a log that was set aside, and an `.original` is what a repair replaced. */
export const holdsBatches = (path: string): boolean =>
  ['.log', '.checkpoint', '.damaged'].includes(extname(path)) || /\.log(\.\d+)?\.original$/.test(path);

function baseOffsetOf(path: string): Long | undefined {
  const digits = /^\d+(?=\.|-\d+\.checkpoint$)/.exec(basename(path))?.[0];
  return digits === undefined ? undefined : plus(0, BigInt(digits));
}

/** Yields what a file's name says. A renamed file says nothing, and is dumped all the same. */
function* nameLines(path: string): Generator<LineItem> {
  const name = basename(path);
  const [offset, epoch] = [baseOffsetOf(path), /-(\d+)\.checkpoint$/.exec(name)?.[1]];
  if (name === 'bootstrap.checkpoint')
    yield { type: 'line', text: 'KRaft bootstrap snapshot', json: { type: 'bootstrap' } };
  if (offset === undefined) return;
  if (epoch === undefined)
    return yield { ...entry('segment', { baseOffset: offset }), text: `Log starting offset: ${offset}` };
  const text = `Snapshot end offset: ${offset}, epoch: ${Number(epoch)}`;
  yield { ...entry('snapshot', { endOffset: offset, epoch: Number(epoch) }), text };
}

/** Dumps a file of any kind. The file is only read, so a broker may be running. */
export function* dumpFile(disk: Disk, path: string, options: DumpOptions): Generator<Item> {
  const kind = extname(path);
  const opened: FileWindow[] = [];
  const open = (wanted: string, windowBytes?: number): FileWindow => {
    try {
      if (disk.stat(wanted)?.isDirectory) throw Object.assign(new Error(), { code: 'EISDIR' });
      opened.push(new FileWindow(disk.open(wanted, 'read'), wanted, windowBytes));
      return opened.at(-1) as FileWindow;
    } catch (error) {
      throw unreadable(wanted, error);
    }
  };
  yield { type: 'line', text: `Dumping ${path}`, json: { type: 'file', path } };
  if (!holdsBatches(path) && !OTHER_KINDS.includes(kind))
    return yield { type: 'warning', text: `Ignoring unknown file ${path}` };
  try {
    if (holdsBatches(path)) {
      yield* nameLines(path);
      return yield* dumpLogFile(open(path), options);
    }
    if (kind === '.snapshot') return yield* dumpProducerSnapshot(open(path));
    if (kind === '.txnindex') return yield* dumpTransactionIndex(open(path));
    const baseOffset = baseOffsetOf(path);
    if (baseOffset === undefined) {
      throw new KlammError(
        'KLAMM_BAD_INDEX',
        `${path}: an index counts from the offset in its name. Give it its name back.`,
      );
    }
    const stem = path.slice(0, -kind.length);
    const files = { baseOffset, index: open(path), log: open(`${stem}.log`) };
    if (kind === '.index') return yield* dumpOffsetIndex(files, options);
    yield* dumpTimeIndex(files, disk.stat(`${stem}.index`) && open(`${stem}.index`, SMALL_WINDOW_BYTES), options);
  } finally {
    for (const file of opened) file.close();
  }
}
