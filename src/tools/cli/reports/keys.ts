import { isUtf8 } from 'node:buffer';
import type { Cluster } from '../../../client/cluster.ts';
import { describeTopic, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { formatBytes, formatTime } from '../../../config/units.ts';
import { whenReady } from '../../../platform/disk/not-ready.ts';
import { KlammError } from '../../../platform/errors.ts';
import { sumOf } from '../../../platform/lists.ts';
import { printable } from '../../../platform/logger.ts';
import { systemRandom } from '../../../platform/random.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import {
  countKeys,
  type KeyCount,
  type KeyHistory,
  type KeyRecord,
  type KeysReport,
  type PartitionLoad,
  type RecordFold,
  type Remains,
  traceKey,
} from '../../../reports/keys/keys.ts';
import { expectTopic } from '../../../reports/source/source.ts';
import { counted, formatCount } from '../../../reports/words.ts';
import { reportFailure } from '../admin/print.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, looksLikePath, mistake, type RegistryFlags, rejectConnectFlags } from '../flags.ts';
import { type Column, formatTable, numeric, printLines, remark, write } from '../output.ts';
import { type CommittedRange, rangesInCluster, scanRanges } from '../records/committed.ts';
import { type DecodedField, decoderOf, type FieldDecoder } from '../records/decoding.ts';
import { filterOf, type KeyFlags, keyIn, timeRangeOf } from '../records/filter.ts';
import { bytesField } from '../records/record-json.ts';

interface KeysFlags extends ConnectFlags, RegistryFlags, KeyFlags {
  topic?: string;
  partition?: number;
  fromTime?: string;
  top: number;
  value?: true;
  json?: true;
}

/** A history keeps this much of each value. */
const MAX_HISTORY_VALUE_BYTES = 4096;
/** Only a whole value can be decoded, so with a registry the values of a history share this much. */
const MAX_DECODED_HISTORY_BYTES = 32 * 1024 * 1024;

export async function keys(argument: string, flags: KeysFlags): Promise<void> {
  const key = keyIn(flags);
  if (!key && flags.value) throw mistake('--value needs --key or --key-hex.');
  const [times, decode] = [timeRangeOf(flags, Date.now()), await decoderOf(flags)];
  const passes = filterOf(flags, times, decode);
  const caveats = new Set<string>();
  const remains = new Map<string, Remains>();

  async function run<Report>(ranges: readonly CommittedRange[], fold: RecordFold<Report>): Promise<Report> {
    await scanRanges(ranges, {
      sinceMs: times.fromMs,
      visit(cursor, header, partition) {
        if (!passes || passes(cursor, header)) fold.add(cursor, header, partition);
      },
      visitHidden(cursor, { header, path }, { startOffset }) {
        if (path === undefined || (passes && !passes(cursor, header))) return;
        const kind = header.baseOffset + cursor.offsetDelta < startOffset ? 'deleted' : 'uncommitted';
        const found = remains.get(kind + path) ?? { path, kind, records: 0 };
        found.records++;
        remains.set(kind + path, found);
      },
    }).finally(() => caveats.forEach(reportFailure));
    return fold.finish();
  }

  async function report(topic: string, all: readonly CommittedRange[]): Promise<void> {
    const ranges = narrowed(topic, all, flags.partition, caveats);
    const deleted = (): Remains[] => [...remains.values()].filter(({ kind }) => kind === 'deleted');
    if (key) {
      const shareBytes = decode ? Math.floor(MAX_DECODED_HISTORY_BYTES / (flags.top + ranges.length)) : 0;
      const found = await run(ranges, traceKey(flags.top, Math.max(MAX_HISTORY_VALUE_BYTES, shareBytes)));
      const { latest, livesOn, history } = found;
      const fields = (latest ? [latest, ...livesOn, ...history] : []).flatMap((record): Field[] => [
        [record.key, record.key?.length ?? 0],
        [record.value, record.valueBytes],
      ]);
      // Without a committed record, anything that the files hold of the key is news.
      const view = {
        topic,
        decoded: await decodeAll(fields, decode),
        remains: latest ? deleted() : [...remains.values()],
      };
      return printHistory(key, found, view, flags);
    }
    const partitions = ranges.map(({ partition }) => partition);
    const found = await run(ranges, countKeys(partitions, flags.top, systemRandom));
    const hottest = found.hottest.map((count) => ({ ...count, key: Buffer.from(count.start, 'latin1') }));
    const fields = hottest.map((count): Field => [count.key, count.keyBytes]);
    const view = { topic, decoded: await decodeAll(fields, decode), remains: deleted() };
    if (!flags.json) return printLines([...keysLines(found, hottest, view), ...remainsLines(view)]);
    return printReport(view, (field) => ({
      ...found,
      hottest: hottest.map(({ key: bytes, start: _, ...count }) => ({ ...field('key', bytes), ...count })),
    }));
  }

  if (looksLikePath(argument)) return report(...(await rangesInDirectory(argument, flags, caveats)));
  if (flags.topic !== undefined) throw mistake(`--topic goes with a path. Write ./${argument} if that is a directory.`);
  await withCluster(flags, async (cluster) => {
    const ranges = await rangesInCluster(
      cluster,
      await ledPartitions(cluster, argument, caveats),
      times.fromMs,
      (from) => caveats.add(`Some records of ${nameOf(from)} were deleted during the reading.`),
    );
    return report(argument, ranges);
  });
}

async function ledPartitions(cluster: Cluster, topic: string, caveats: Set<string>): Promise<TopicPartition[]> {
  const led: TopicPartition[] = [];
  for (const { partitionIndex: partition, leaderId } of (await describeTopic(cluster, topic)).partitions) {
    if (leaderId >= 0) led.push({ topic, partition });
    else caveats.add(`${topic}-${partition} has no leader, and is left out.`);
  }
  return led;
}

/** A key or value, or its beginning. */
type Field = [bytes: Buffer | null, wholeBytes: number];

/** What the lines of a report need beside its own figures. */
interface ReportView {
  readonly topic: string;
  readonly decoded: ReadonlyMap<Buffer | null, DecodedField | undefined>;
  readonly remains: readonly Remains[];
}

async function decodeAll(fields: readonly Field[], decode: FieldDecoder | undefined): Promise<ReportView['decoded']> {
  const decoded = new Map<Buffer, DecodedField | undefined>();
  for (const [bytes, wholeBytes] of fields)
    if (decode && bytes?.length === wholeBytes) decoded.set(bytes, await whenReady(() => decode(bytes)));
  return decoded;
}

async function rangesInDirectory(
  path: string,
  flags: KeysFlags,
  caveats: Set<string>,
): Promise<[topic: string, CommittedRange[]]> {
  rejectConnectFlags(flags);
  const [{ directorySource, PARTIAL_TOPICS_CAVEAT }, { storedBatches }, { nodeDisk }] = await Promise.all([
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
      read: () => [storedBatches(nodeDisk, view, caveats)],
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

type FieldJson = (name: 'key' | 'value', bytes: Buffer | null) => object;

/** Decoded JSON is put in as text, since parsing it would round its 64-bit numbers. */
function printReport({ topic, decoded, remains }: ReportView, build: (field: FieldJson) => object): Promise<void> {
  const [mark, texts]: [string, string[]] = [systemRandom.bytes(16).toString('hex'), []];
  const report = build((name, bytes) => {
    const found = decoded.get(bytes);
    if (!found) return bytesField(name, bytes);
    return { [name]: `${mark}${texts.push(found.json) - 1}`, [`${name}SchemaId`]: found.schemaId };
  });
  const json = JSON.stringify({ topic, ...report, ...(remains.length > 0 && { remains }) }, undefined, 2);
  return printLines(json.replace(new RegExp(`"${mark}(\\d+)"`, 'g'), (_, index) => texts[index] ?? '').split('\n'));
}

const MAX_NAMED_FILES = 3;

function remainsLines({ remains }: ReportView): string[] {
  return (['deleted', 'uncommitted'] as const).flatMap((kind) => {
    const found = remains.filter((each) => each.kind === kind);
    if (found.length === 0) return [];
    const paths = found.slice(0, MAX_NAMED_FILES).map(({ path }) => path);
    if (found.length > paths.length) paths.push(counted(found.length - paths.length, 'more file'));
    const records = counted(
      sumOf(found, (each) => each.records),
      `${kind} record`,
    );
    const cause =
      kind === 'deleted'
        ? 'They are below the log start offset, and go only with their whole segment.'
        : 'Their transactions are aborted or open.';
    return [`The bytes of ${records} remain in ${paths.join(', ')}. ${cause}`];
  });
}

const partitionsText = (records: readonly KeyRecord[]): string =>
  `${records.length > 1 ? 'the partitions' : 'partition'} ${records.map(({ partition }) => partition).join(', ')}`;

function printHistory(key: Buffer, found: KeyHistory, view: ReportView, flags: KeysFlags): Promise<void> {
  const { latest, livesOn, history } = found;
  if (!latest || (flags.value && !latest.value)) {
    const sentences = [`${view.topic} has ${latest ? 'a tombstone as the latest' : 'no'} record with that key.`];
    if (livesOn.length > 0) sentences.push(`The key lives on in ${partitionsText(livesOn)}: add --partition.`);
    throw new KlammError('KLAMM_NO_SUCH_KEY', [...sentences, ...remainsLines(view)].join(' '));
  }
  if (flags.value && latest.value) {
    const value = view.decoded.get(latest.value)?.json ?? latest.value;
    return write(process.stdout.isTTY ? `${printable(`${value}`)}\n` : value);
  }
  if (!flags.json) return printLines([...historyLines(key, found, latest, view), ...remainsLines(view)]);
  return printReport(view, (field) => {
    const fields = ({ partition, offset, timestamp, valueBytes, ...record }: KeyRecord): object => {
      const headers = record.headers.map(({ name, value }) => ({ key: name, ...bytesField('value', value) }));
      return {
        partition,
        offset,
        timestamp,
        ...field('key', record.key),
        ...field('value', record.value),
        headers,
        valueBytes,
      };
    };
    return { ...found, latest: fields(latest), livesOn: livesOn.map(fields), history: history.map(fields) };
  });
}

const MAX_CELL_BYTES = 80;

function cellOf({ decoded }: ReportView, bytes: Buffer, wholeBytes: number, maxBytes = MAX_CELL_BYTES): string {
  const json = decoded.get(bytes)?.json;
  if (json === undefined) return shown(bytes, wholeBytes, maxBytes);
  return json.length > maxBytes ? `${json.slice(0, maxBytes)}...` : json;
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

type HotKey = KeyCount & { readonly key: Buffer };

function keysLines(report: KeysReport, hottest: readonly HotKey[], view: ReportView): string[] {
  const { records, keyless, tombstones, distinctKeys, isExact, skew, partitions } = report;
  const summary = `${view.topic}: ${counted(records, 'record')}, ${isExact ? '' : 'about '}${counted(distinctKeys, 'key')}, ${counted(tombstones, 'tombstone')}, ${formatCount(keyless)} without a key.`;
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
  const keyColumns: Column<HotKey>[] = [
    numeric('PARTITION', ({ partition, isInSeveral }) => (isInSeveral ? 'several' : partition)),
    numeric('RECORDS', (row) => (row.uncounted > 0 ? `${row.records} to ${row.records + row.uncounted}` : row.records)),
    ...amounts,
    { title: 'KEY', cell: (row) => cellOf(view, row.key, row.keyBytes) },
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

function historyLines(key: Buffer, found: KeyHistory, latest: KeyRecord, view: ReportView): string[] {
  const { records, partitions, livesOn, history } = found;
  const valueText = ({ value, valueBytes }: KeyRecord, maxBytes?: number): string =>
    value ? cellOf(view, value, valueBytes, maxBytes) : 'deleted';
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
    `Latest: ${latest.value || livesOn.length === 0 ? valueText(latest, Infinity) : `a tombstone in partition ${latest.partition}`}`,
    ...livesOn.map(
      (row) => `The key lives on in partition ${row.partition}, at offset ${row.offset}: ${valueText(row)}`,
    ),
    ...(livesOn.length > 0
      ? [
          'A record replaces only those of its own partition. Write a tombstone there with `klamm produce --partition`, or run `klamm erase`.',
        ]
      : []),
  ];
}
