import { isUtf8 } from 'node:buffer';
import type { Cluster } from '../../../client/cluster.ts';
import { type Stretch, StretchReader } from '../../../client/fetch.ts';
import { describeTopic, nameOf, offsetsAt, Position, type TopicPartition } from '../../../client/leaders.ts';
import { formatBytes, formatTime, parseTime } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { printable } from '../../../platform/logger.ts';
import { systemRandom } from '../../../platform/random.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import { openRecords, timestampAt } from '../../../record/cursor.ts';
import type { BatchHeader } from '../../../record/header.ts';
import {
  countKeys,
  type KeyCount,
  type KeyHistory,
  type KeyRecord,
  type KeysReport,
  type PartitionLoad,
  type RecordFold,
  traceKey,
} from '../../../reports/keys/keys.ts';
import { expectTopic } from '../../../reports/source/source.ts';
import { counted, formatCount } from '../../../reports/words.ts';
import { reportFailure } from '../admin/print.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, looksLikePath, mistake, rejectConnectFlags } from '../flags.ts';
import { type Column, formatTable, numeric, printJson, printLines, remark, showProgress, write } from '../output.ts';
import { bytesField, recordFields } from '../records/record-json.ts';

interface KeysFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  fromTime?: string;
  top: number;
  key?: string;
  keyHex?: string;
  value?: true;
  json?: true;
}

function keyIn({ key, keyHex, value }: KeysFlags): Buffer | undefined {
  if (key !== undefined) return Buffer.from(key);
  if (keyHex === undefined && value) throw mistake('--value needs --key or --key-hex.');
  if (keyHex === undefined) return undefined;
  if (!/^(0x)?([\da-f]{2})*$/i.test(keyHex)) throw mistake('--key-hex takes pairs of hex digits, as in 00ff.');
  return Buffer.from(keyHex.replace(/^0x/i, ''), 'hex');
}

export async function keys(argument: string, flags: KeysFlags): Promise<void> {
  const key = keyIn(flags);
  const sinceMs = flags.fromTime === undefined ? undefined : Math.max(0, parseTime(flags.fromTime, Date.now()));
  const caveats = new Set<string>();

  async function report(topic: string, all: readonly CommittedRange[]): Promise<void> {
    const ranges = narrowed(topic, all, flags.partition, caveats);
    const run = <Report>(fold: RecordFold<Report>) =>
      scan(ranges, fold, sinceMs).finally(() => caveats.forEach(reportFailure));
    if (key) return printHistory(topic, key, await run(traceKey(key, flags.top)), flags);
    const partitions = ranges.map(({ partition }) => partition);
    const found = await run(countKeys(partitions, flags.top, systemRandom));
    if (!flags.json) return printLines(keysLines(topic, found));
    const hottest = found.hottest.map((count) => ({ ...bytesField('key', keyOf(count)), ...count, start: undefined }));
    return printJson({ topic, ...found, hottest });
  }

  if (looksLikePath(argument)) return report(...(await rangesInDirectory(argument, flags, caveats)));
  if (flags.topic !== undefined) throw mistake(`--topic goes with a path. Write ./${argument} if that is a directory.`);
  await withCluster(flags, async (cluster) =>
    report(argument, await rangesInCluster(cluster, argument, sinceMs, caveats)),
  );
}

/** A partition's records up to its last stable offset. */
interface CommittedRange {
  readonly partition: number;
  readonly startOffset: number;
  readonly endOffset: number;
  /** Visits the batches in order. The first and the last may reach beyond the range. */
  read(visit: (bytes: Buffer, header: BatchHeader) => void): Promise<void>;
}

async function scan<Report>(
  ranges: readonly CommittedRange[],
  fold: RecordFold<Report>,
  sinceMs = -Infinity,
): Promise<Report> {
  const progress = showProgress('Offsets read');
  const total = ranges.reduce((sum, { startOffset, endOffset }) => sum + endOffset - startOffset, 0);
  let done = 0;
  try {
    for (const { partition, startOffset, endOffset, read } of ranges) {
      await read((bytes, header) => {
        if (header.maxTimestamp < sinceMs) return;
        for (const cursor = openRecords(bytes, header); cursor.next(); ) {
          const offset = header.baseOffset + cursor.offsetDelta;
          if (offset >= startOffset && offset < endOffset && timestampAt(cursor, header) >= sinceMs)
            fold.add(cursor, header, partition);
        }
        progress.update(done + header.lastOffset - startOffset, total);
      });
      done += endOffset - startOffset;
    }
  } finally {
    progress.clear();
  }
  return fold.finish();
}

/** Ordinary fetches read Klamm and Kafka alike, up to where each partition ends now. */
async function rangesInCluster(
  cluster: Cluster,
  topic: string,
  sinceMs: number | undefined,
  caveats: Set<string>,
): Promise<CommittedRange[]> {
  const reader = new StretchReader(cluster, (partition) =>
    caveats.add(`Some records of ${nameOf(partition)} were deleted during the reading.`),
  );
  const led: TopicPartition[] = [];
  for (const { partitionIndex: partition, leaderId } of (await describeTopic(cluster, topic)).partitions) {
    if (leaderId >= 0) led.push({ topic, partition });
    else caveats.add(`${topic}-${partition} has no leader, and is left out.`);
  }
  const starts = await offsetsAt(cluster, led, sinceMs ?? Position.earliest, 'read_committed');
  const ends = await offsetsAt(cluster, led, Position.latest, 'read_committed');
  return led.map(({ partition }, index) => {
    const range = { partition, startOffset: starts[index] ?? 0, endOffset: ends[index] ?? 0 };
    const read: CommittedRange['read'] = async (visit) => {
      const stretch: Stretch = { topic, ...range, offset: range.startOffset, batches: [] };
      while (stretch.offset < range.endOffset) {
        await reader.fill(stretch);
        for (const { bytes, header } of stretch.batches.splice(0).reverse()) visit(bytes, header);
      }
    };
    return { ...range, read };
  });
}

async function rangesInDirectory(
  path: string,
  flags: KeysFlags,
  caveats: Set<string>,
): Promise<[topic: string, CommittedRange[]]> {
  rejectConnectFlags(flags);
  const [{ directorySource, PARTIAL_TOPICS_CAVEAT }, { readCommitted }, { nodeDisk }] = await Promise.all([
    import('../../../reports/source/directory.ts'),
    import('../../../reports/source/directory-records.ts'),
    import('../../../platform/disk/node-disk.ts'),
  ]);
  const source = directorySource({ disk: nodeDisk, clock: systemClock, path });
  const topic = source.only?.topic ?? flags.topic;
  if (topic === undefined) throw mistake('A log directory holds many topics. Add --topic.');
  if (topic !== (flags.topic ?? topic)) throw mistake(`${path} belongs to the topic ${topic}. Leave out --topic.`);
  const { partitions, offline } = await expectTopic(source, topic);
  if (!source.only && source.caveats.has(PARTIAL_TOPICS_CAVEAT)) remark(PARTIAL_TOPICS_CAVEAT);
  for (const { partition, cause } of offline) caveats.add(`${topic}-${partition} is left out. ${cause}`);
  const ranges = partitions.map((view): CommittedRange => {
    const { logStartOffset: startOffset, lastStableOffset: endOffset, remote } = view.log;
    for (const damage of view.damage) caveats.add(damage);
    if ((remote?.startOffset ?? Infinity) < startOffset) {
      caveats.add(`${nameOf(view)} has offsets below ${startOffset} only in the remote tier. Ask a running broker.`);
    }
    return {
      partition: view.partition,
      startOffset,
      endOffset,
      read: async (visit) => readCommitted(nodeDisk, view, caveats, visit),
    };
  });
  return [topic, source.only ? narrowed(topic, ranges, source.only.partition, caveats) : ranges];
}

function narrowed(
  topic: string,
  all: readonly CommittedRange[],
  only: number | undefined,
  caveats: Set<string>,
): CommittedRange[] {
  const ranges = all.filter(({ partition }) => partition === (only ?? partition));
  if (ranges.length > 0 || caveats.size > 0) return ranges;
  throw mistake(`${topic} has no partition ${only} here. Leave out --partition to read all.`);
}

function printHistory(topic: string, key: Buffer, found: KeyHistory, flags: KeysFlags): Promise<void> {
  const { latest } = found;
  if (!latest || (flags.value && !latest.value)) {
    throw new KlammError(
      'KLAMM_NO_SUCH_KEY',
      `${topic} has ${latest ? 'a tombstone as the latest' : 'no'} record with that key.`,
    );
  }
  if (flags.value && latest.value)
    return write(process.stdout.isTTY ? `${printable(`${latest.value}`)}\n` : latest.value);
  if (!flags.json) return printLines(historyLines(key, found, latest));
  const fields = (record: KeyRecord): object => ({
    partition: record.partition,
    ...recordFields(record),
    valueBytes: record.valueBytes,
  });
  return printJson({ topic, ...found, latest: fields(latest), history: found.history.map(fields) });
}

const MAX_CELL_BYTES = 80;

function keyOf({ start }: KeyCount): Buffer {
  return Buffer.from(start, 'latin1');
}

/** Shows text in quotes, and other bytes as `--key-hex` takes them. `wholeBytes` is the size before truncation. */
function shown(bytes: Buffer, wholeBytes: number, maxBytes: number = MAX_CELL_BYTES): string {
  const kept = bytes.subarray(0, maxBytes);
  const isTruncated = kept.length < wholeBytes;
  // Truncated text may end inside a character.
  const text = [0, 1, 2, 3]
    .slice(0, isTruncated ? 4 : 1)
    .map((drop) => kept.subarray(0, kept.length - drop))
    .find((part) => isUtf8(part));
  return `${text ? `"${text}"` : `0x${kept.toString('hex')}`}${isTruncated ? '...' : ''}`;
}

function percent(part: number, whole: number): string {
  return `${(whole === 0 ? 0 : (100 * part) / whole).toFixed(1)}%`;
}

function keysLines(topic: string, report: KeysReport): string[] {
  const { records, keyless, tombstones, distinctKeys, isExact, skew, partitions, hottest } = report;
  const summary = `${topic}: ${counted(records, 'record')}, ${isExact ? '' : 'about '}${counted(distinctKeys, 'key')}, ${counted(tombstones, 'tombstone')}, ${formatCount(keyless)} without a key.`;
  if (records === 0) return [summary];
  const amounts: Column<KeyCount | PartitionLoad>[] = [
    numeric('SHARE', (row) => percent(row.records, records)),
    numeric('BYTES', ({ sizeBytes }) => formatBytes(sizeBytes)),
  ];
  const partitionColumns: Column<PartitionLoad>[] = [
    numeric('PARTITION', ({ partition }) => partition),
    numeric('RECORDS', (row) => row.records),
    ...amounts,
  ];
  const keyColumns: Column<KeyCount>[] = [
    numeric('PARTITION', ({ partition, isInSeveral }) => (isInSeveral ? 'several' : partition)),
    numeric('RECORDS', (row) => (row.uncounted > 0 ? `${row.records} to ${row.records + row.uncounted}` : row.records)),
    ...amounts,
    { title: 'KEY', cell: (row) => shown(keyOf(row), row.keyBytes) },
  ];
  const lines = [summary, '', ...formatTable(partitionColumns, partitions)];
  if (partitions.length > 1) lines.push(`The busiest partition has ${skew.toFixed(1)} times the mean.`);
  const [first] = hottest;
  if (!first) return lines;
  lines.push('', ...formatTable(keyColumns, hottest));
  if (partitions.length > 1 && !first.isInSeveral && first.records > (1.5 * records) / partitions.length) {
    lines.push(
      "The hottest key alone is more than a partition's fair share. More partitions will not spread it; a finer key will.",
    );
  }
  return lines;
}

function historyLines(key: Buffer, { records, partitions, history }: KeyHistory, latest: KeyRecord): string[] {
  const valueText = ({ value, valueBytes }: KeyRecord, maxBytes?: number): string =>
    value ? shown(value, valueBytes, maxBytes) : 'deleted';
  const columns: Column<KeyRecord>[] = [
    numeric('PARTITION', ({ partition }) => partition),
    numeric('OFFSET', ({ offset }) => offset),
    { title: 'TIME', cell: ({ timestamp }) => (timestamp < 0 ? '-' : formatTime(timestamp)) },
    { title: 'VALUE', cell: (row) => valueText(row) },
  ];
  return [
    `${shown(key, key.length)}: ${counted(records, 'record')}${history.length < records ? `, of which these are the last ${history.length}` : ''}.`,
    ...(partitions.length > 1
      ? [`It is in the partitions ${partitions.join(', ')}, between which only timestamps tell the order.`]
      : []),
    '',
    ...formatTable(columns, history),
    '',
    `Latest: ${valueText(latest, Infinity)}`,
  ];
}
