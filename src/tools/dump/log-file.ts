import { basename, resolve } from 'node:path';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import { claimedFrameAt, describeBatch, located, recordsOf } from './batches.ts';
import type { Decoder } from './decoders.ts';
import { showControl } from './decoders.ts';
import type { BatchItem, Item, JsonObject, RecordItem } from './items.ts';
import { type Long, plus } from './java.ts';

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
export function* dumpLogFile(file: FileWindow, options: LogOptions): Generator<Item> {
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
