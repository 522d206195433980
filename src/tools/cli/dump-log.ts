import { formatBytes, parseSize, parseTime } from '../../config/units.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { groupBy, sumOf } from '../../platform/lists.ts';
import { printable } from '../../platform/logger.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import { classDecoder, type Decoder } from '../dump/decoders.ts';
import { type DumpOptions, dumpFile, type Filter, holdsBatches, type Item } from '../dump/dump.ts';
import type { WarningItem } from '../dump/items.ts';
import { batchJson, batchText, jsonText, recordJson, recordText } from '../dump/output.ts';
import { showProgress, write } from './output.ts';

/** If several decoders are given, Kafka takes the first in this order. */
const DECODER_FLAGS = [
  'offsetsDecoder',
  'transactionLogDecoder',
  'clusterMetadataDecoder',
  'remoteLogMetadataDecoder',
  'shareGroupStateDecoder',
] as const;

type Switch =
  | (typeof DECODER_FLAGS)[number]
  | 'deepIteration'
  | 'printDataLog'
  | 'skipRecordMetadata'
  | 'verifyIndexOnly'
  | 'indexSanityCheck'
  | 'json';

type DumpFlags = Partial<Record<Switch, true>> &
  Partial<Record<'files' | 'maxBytes' | keyof Filter, string>> &
  Partial<Record<'keyDecoderClass' | 'valueDecoderClass', string | true>> & { maxMessageSize: string };

function parseOffset(text: string): number {
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new KlammError('KLAMM_BAD_VALUE', `"${text}" is not an offset. Give a whole number from 0 on.`);
}

function filterOf({ fromOffset, toOffset, fromTime, toTime, key }: DumpFlags): Filter | undefined {
  const offset = (text?: string): number | undefined => (text === undefined ? text : parseOffset(text));
  const time = (text?: string): number | undefined => (text === undefined ? text : parseTime(text, Date.now()));
  const filter = {
    fromOffset: offset(fromOffset),
    toOffset: offset(toOffset),
    fromTime: time(fromTime),
    toTime: time(toTime),
    key,
  };
  if (Number(filter.fromOffset) > Number(filter.toOffset) || Number(filter.fromTime) > Number(filter.toTime)) {
    throw new KlammError('KLAMM_BAD_VALUE', 'A range ends before it begins. Swap the values of --from and --to.');
  }
  return Object.values(filter).some((value) => value !== undefined) ? filter : undefined;
}

async function decoderOf(flags: DumpFlags): Promise<Decoder | undefined> {
  const internal = DECODER_FLAGS.find((name) => flags[name]);
  if (internal) return (await import('../dump/internal-decoders.ts')).INTERNAL_DECODERS[internal];
  const classes = [flags.keyDecoderClass, flags.valueDecoderClass];
  if (!flags.printDataLog && [...classes, flags.key].every((each) => each === undefined)) return undefined;
  const [keyClass, valueClass] = classes.map((name) => (name === true ? undefined : name));
  return classDecoder(keyClass, valueClass);
}

async function dumpOptionsOf(flags: DumpFlags): Promise<DumpOptions> {
  const decoder = await decoderOf(flags);
  return {
    decoder,
    showsRecords: decoder !== undefined || flags.deepIteration === true,
    maxBytes: flags.maxBytes === undefined ? undefined : parseSize(flags.maxBytes),
    filter: filterOf(flags),
    mode: flags.indexSanityCheck ? 'sanity' : flags.verifyIndexOnly ? 'verify' : 'print',
    maxMessageBytes: parseSize(flags.maxMessageSize),
  };
}

const CHUNK_CHARACTERS = 64 * 1024;
/** Warnings come at the end, as Kafka's do, unless this many are waiting. */
const MAX_HELD_WARNINGS = 100_000;

function spellerFor({ json, skipRecordMetadata }: DumpFlags): (item: Exclude<Item, WarningItem>) => string {
  const skips = skipRecordMetadata === true;
  if (json) {
    return (item) =>
      printable(
        jsonText(item.type === 'line' ? item.json : item.type === 'batch' ? batchJson(item) : recordJson(item, skips)),
      );
  }
  // A pipe gets users' bytes as Kafka's tool gives them. A terminal would obey their control characters.
  const guard = process.stdout.isTTY ? printable : String;
  return (item) =>
    guard(item.type === 'line' ? item.text : item.type === 'batch' ? batchText(item) : recordText(item, skips));
}

async function printWarnings(warnings: WarningItem[]): Promise<void> {
  const lines = [...groupBy(warnings.splice(0), ({ heading }) => heading)]
    .flatMap(([heading = [], own]) => [heading, own.map(({ text }) => text)].flat())
    .map((line) => `${printable(line)}\n`);
  await new Promise((resolve) => process.stderr.write(lines.join(''), resolve));
}

/** A partition's directory stands for its segments. */
function segmentsIn(path: string): string[] {
  try {
    if (!nodeDisk.stat(path)?.isDirectory) return [path];
    const offsets = listPartition(nodeDisk, path)['.log'];
    if (offsets.length > 0) return offsets.map((offset) => pathOf(path, offset, '.log'));
  } catch (error) {
    throw unreadable(path, error);
  }
  throw new KlammError('KLAMM_BAD_VALUE', `${path} holds no segments. Name files, or a partition's directory.`);
}

/** A file that cannot be read is reported in its turn, after the files before it. */
function sizeOf(path: string): number {
  try {
    return nodeDisk.stat(path)?.sizeBytes ?? 0;
  } catch {
    return 0;
  }
}

export async function dumpLog(named: readonly string[], flags: DumpFlags): Promise<void> {
  const paths = [...(flags.files?.split(',').filter(Boolean) ?? []), ...named.flatMap(segmentsIn)].map((path) =>
    path.replace(/(?<=.)\/{2,}/g, '/'),
  );
  if (paths.length === 0) throw new KlammError('KLAMM_BAD_VALUE', 'No file is named. Give one with --files.');
  const options = await dumpOptionsOf(flags);
  const unfit = options.filter && paths.find((path) => !holdsBatches(path));
  if (unfit)
    throw new KlammError('KLAMM_BAD_VALUE', `The filters choose records, and ${unfit} has none. Name .log files.`);

  const spell = spellerFor(flags);
  const warnings: WarningItem[] = [];
  let chunk = '';
  const progress = showProgress('Reading', formatBytes);
  const totalBytes = sumOf(paths, sizeOf);
  let doneBytes = 0;
  const onBatch = (position: number): void => progress.update(doneBytes + position, totalBytes);
  try {
    for (const path of paths) {
      for (const item of dumpFile(nodeDisk, path, { ...options, onBatch })) {
        if (item.type !== 'warning') chunk += `${spell(item)}\n`;
        else if (warnings.push(item) >= MAX_HELD_WARNINGS) await printWarnings(warnings);
        if (chunk.length < CHUNK_CHARACTERS) continue;
        await write(chunk);
        chunk = '';
      }
      doneBytes += sizeOf(path);
    }
  } finally {
    progress.clear();
    await write(chunk);
    await printWarnings(warnings);
  }
}
