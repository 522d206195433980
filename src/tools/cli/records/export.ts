import { extname } from 'node:path';
import type { Cluster } from '../../../client/cluster.ts';
import { describeTopic, nameOf, offsetsAt, Position, partitionsOf } from '../../../client/leaders.ts';
import { formatBytes } from '../../../config/units.ts';
import { NewFile } from '../../../platform/disk/new-file.ts';
import { KlammError } from '../../../platform/errors.ts';
import { Sink } from '../../../record/sink.ts';
import { counted } from '../../../reports/words.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake, type RegistryFlags } from '../flags.ts';
import { watchInterrupts } from '../interrupt.ts';
import { printJson, printLines, remark } from '../output.ts';
import { type CommittedRange, rangesInCluster, scanRanges } from './committed.ts';
import { decoderOf, type FieldDecoder } from './decoding.ts';
import { type FilterFlags, filterOf, timeRangeOf } from './filter.ts';
import { MAX_LINE_BYTES } from './line-reader.ts';
import { createParquetWriter, type RecordWriter } from './parquet.ts';
import { recordLine } from './record-json.ts';

interface ExportFlags extends ConnectFlags, RegistryFlags, FilterFlags {
  topic: string;
  to: string;
  format?: Format;
  partition?: number;
  overwrite?: true;
  json?: true;
}

const WRITE_BYTES = 256 * 1024;

function createLinesWriter(
  write: (bytes: Uint8Array) => void,
  decode: FieldDecoder | undefined,
  warn: (text: string) => void,
): RecordWriter {
  const style = { decode, isTable: true, mayBeAborted: false };
  const lines = new Sink(Buffer.allocUnsafe(2 * WRITE_BYTES));
  const finish = (): void => {
    write(lines.written());
    lines.at = 0;
  };
  return {
    add(cursor, header, from) {
      const start = lines.at;
      lines.appendText(`${recordLine(cursor, header, from, style)}\n`);
      if (lines.at - start - 1 > MAX_LINE_BYTES) {
        const place = `offset ${header.baseOffset + cursor.offsetDelta} of ${nameOf(from)}`;
        warn(`the line for ${place} has over ${formatBytes(MAX_LINE_BYTES)}, so \`klamm produce\` cannot load it.`);
      }
      if (lines.at >= WRITE_BYTES) finish();
    },
    finish,
  };
}

const WRITERS = { parquet: createParquetWriter, jsonl: createLinesWriter };
type Format = keyof typeof WRITERS;

function formatOf({ to, format }: ExportFlags): Format {
  if (to === '-') throw mistake('export writes a file. For standard output, use `klamm consume --json`.');
  const extension = extname(to).toLowerCase();
  if (format) return format;
  if (extension === '.parquet') return 'parquet';
  if (['.jsonl', '.ndjson', '.json'].includes(extension)) return 'jsonl';
  throw mistake(`The name ${to} does not tell the format. End it in .parquet or .jsonl, or add --format.`);
}

async function rangesOf(
  cluster: Cluster,
  { topic, partition: only }: ExportFlags,
  fromMs: number | undefined,
  warn: (text: string) => void,
): Promise<CommittedRange[]> {
  const all = partitionsOf(await describeTopic(cluster, topic));
  const partitions = all.filter(({ partition }) => partition === (only ?? partition));
  if (partitions.length === 0) throw mistake(`${topic} has the partitions 0 to ${all.length - 1}, and no ${only}.`);
  partitions.sort((a, b) => a.partition - b.partition);
  // These come first, so that a record which arrives in between is not taken for an open transaction.
  const highWatermarks = await offsetsAt(cluster, partitions, Position.latest);
  const ranges = await rangesInCluster(cluster, partitions, fromMs, (partition, from, to) =>
    warn(`the offsets ${from} to ${to - 1} of ${nameOf(partition)} were deleted before they could be read.`),
  );
  for (const [index, { partition, endOffset }] of ranges.entries()) {
    if (endOffset < (highWatermarks[index] ?? 0))
      warn(`${topic}-${partition} is exported only up to offset ${endOffset}, where a transaction is still open.`);
  }
  return ranges;
}

export async function exportTopic(flags: ExportFlags): Promise<void> {
  const { topic, to } = flags;
  const [format, times, decode] = [formatOf(flags), timeRangeOf(flags, Date.now()), await decoderOf(flags)];
  const passes = filterOf(flags, times, decode);
  const warnings: string[] = [];
  let records = 0;
  const warn = (text: string): void => {
    warnings.push(text);
    remark(`Warning: ${text}`);
  };

  async function fill(cluster: Cluster, writer: RecordWriter): Promise<void> {
    const ranges = await rangesOf(cluster, flags, times.fromMs, warn);
    await scanRanges(ranges, {
      sinceMs: times.fromMs,
      visit(cursor, header, partition) {
        if (passes && !passes(cursor, header)) return;
        writer.add(cursor, header, { topic, partition });
        records++;
      },
    });
    writer.finish();
  }

  const interrupt = watchInterrupts();
  const file = new NewFile(to, flags.overwrite ?? false);
  try {
    const writer = WRITERS[format]((bytes) => file.append(bytes), decode, warn);
    await Promise.race([withCluster(flags, (cluster) => fill(cluster, writer)), interrupt.arrival]);
    if (interrupt.hasCome) throw new KlammError('KLAMM_INTERRUPTED', `Stopped on a signal. ${to} was not written.`);
    file.publish();
  } finally {
    file.discard();
  }
  const { sizeBytes } = file;
  if (flags.json) return printJson({ topic, file: to, format, records, sizeBytes, warnings });
  return printLines([`Exported ${counted(records, 'record')} of ${topic} to ${to} (${formatBytes(sizeBytes)}).`]);
}
