import { basename, extname } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { FileWindow } from '../../storage/scan/file-window.ts';
import {
  dumpOffsetIndex,
  dumpProducerSnapshot,
  dumpTimeIndex,
  dumpTransactionIndex,
  type IndexOptions,
} from './index-files.ts';
import { entry, type Item, type LineItem } from './items.ts';
import { type Long, plus } from './java.ts';
import { dumpLogFile, type LogOptions } from './log-file.ts';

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
