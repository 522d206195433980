import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { printable } from '../../platform/logger.ts';
import { listOffsets } from '../../reports/directory/listing.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { dumpFile, holdsBatches } from '../dump/dump.ts';
import type { Item, WarningItem } from '../dump/items.ts';
import { batchJson, jsonText, recordJson } from '../dump/json.ts';
import { batchText, recordText } from '../dump/text.ts';
import { type DumpFlags, dumpOptionsOf } from './dump-flags.ts';
import { write } from './output.ts';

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
  // A pipe gets users' bytes as Kafka's tool gives them. A terminal would obey them.
  const guard = process.stdout.isTTY ? printable : String;
  return (item) =>
    guard(item.type === 'line' ? item.text : item.type === 'batch' ? batchText(item) : recordText(item, skips));
}

async function printWarnings(warnings: WarningItem[]): Promise<void> {
  const byHeading = new Map<string | undefined, string[]>();
  for (const { heading, text } of warnings.splice(0)) {
    if (!byHeading.has(heading)) byHeading.set(heading, heading === undefined ? [] : [heading]);
    byHeading.get(heading)?.push(text);
  }
  const lines = [...byHeading.values()].flat().map((line) => `${printable(line)}\n`);
  await new Promise((resolve) => process.stderr.write(lines.join(''), resolve));
}

/** A partition's directory stands for its segments. */
function segmentsIn(path: string): string[] {
  try {
    if (!nodeDisk.stat(path)?.isDirectory) return [path];
    const offsets = listOffsets(nodeDisk.list(path), '.log');
    if (offsets.length > 0) return offsets.map((offset) => pathOf(path, offset, '.log'));
  } catch (error) {
    throw unreadable(path, error);
  }
  throw new KlammError('KLAMM_BAD_VALUE', `${path} holds no segments. Name files, or a partition's directory.`);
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
  try {
    for (const path of paths) {
      for (const item of dumpFile(nodeDisk, path, options)) {
        if (item.type !== 'warning') chunk += `${spell(item)}\n`;
        else if (warnings.push(item) >= MAX_HELD_WARNINGS) await printWarnings(warnings);
        if (chunk.length < CHUNK_CHARACTERS) continue;
        await write(chunk);
        chunk = '';
      }
    }
  } finally {
    await write(chunk);
    await printWarnings(warnings);
  }
}
