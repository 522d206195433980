import { isUtf8 } from 'node:buffer';
import { formatBytes, formatTime, parseTime } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { printable } from '../../../platform/logger.ts';
import { systemRandom } from '../../../platform/random.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import type { KeyCount } from '../../../reports/keys/key-counter.ts';
import {
  brokerRecords,
  type KeyHistory,
  type KeyRecord,
  type KeysReport,
  type PartitionLoad,
  type RecordSource,
  reportKey,
  reportKeys,
  type ScanOptions,
} from '../../../reports/keys/keys.ts';
import { counted, formatCount } from '../../../reports/words.ts';
import { reportFailure } from '../admin/print.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { type Column, formatTable, printJson, printLines, remark, showProgress, write } from '../output.ts';
import { bytesField, recordFields } from '../records/record-json.ts';

export interface KeysFlags extends ConnectFlags {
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

async function openDirectory(path: string, flags: KeysFlags): Promise<RecordSource> {
  if ((flags.bootstrapServer ?? flags.commandConfig ?? flags.commandProperty) !== undefined) {
    throw mistake('A path is read without a broker. Give a topic in its place, or leave out the flags for a broker.');
  }
  const [{ DirectorySource }, { directoryRecords }, { nodeDisk }] = await Promise.all([
    import('../../../reports/source/directory.ts'),
    import('../../../reports/source/directory-records.ts'),
    import('../../../platform/disk/node-disk.ts'),
  ]);
  const directory = new DirectorySource({ disk: nodeDisk, clock: systemClock, path });
  const topic = directory.only?.topic ?? flags.topic;
  if (topic === undefined) throw mistake('A log directory holds many topics. Add --topic.');
  if (topic !== (flags.topic ?? topic)) throw mistake(`${path} belongs to the topic ${topic}. Leave out --topic.`);
  const source = await directoryRecords(nodeDisk, directory, topic);
  if (directory.only) return narrowed(source, directory.only.partition);
  for (const caveat of directory.caveats) if (caveat.includes('more partitions')) remark(caveat);
  return source;
}

function narrowed(source: RecordSource, only: number | undefined): RecordSource {
  const partitions = source.partitions.filter(({ partition }) => partition === (only ?? partition));
  if (partitions.length > 0 || source.caveats.size > 0) return { ...source, partitions };
  throw mistake(`${source.topic} has no partition ${only} here. Leave out --partition to read all.`);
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

export async function keys(subject: string, flags: KeysFlags): Promise<void> {
  const key = keyIn(flags);
  const sinceMs = flags.fromTime === undefined ? undefined : Math.max(0, parseTime(flags.fromTime, Date.now()));
  const progress = showProgress('Offsets read');
  const options: ScanOptions = { sinceMs, onProgress: progress.update };

  async function report(whole: RecordSource): Promise<void> {
    const source = narrowed(whole, flags.partition);
    const { topic, caveats } = source;
    const finish = (): void => {
      progress.clear();
      caveats.forEach(reportFailure);
    };
    if (key) return printHistory(topic, key, await reportKey(source, options, key, flags.top).finally(finish), flags);
    const found = await reportKeys(source, options, flags.top, systemRandom).finally(finish);
    if (!flags.json) return printLines(keysLines(topic, found));
    const hottest = found.hottest.map((count) => ({ ...bytesField('key', keyOf(count)), ...count, start: undefined }));
    return printJson({ topic, ...found, hottest });
  }

  if (/[/\\]|^\.\.?$/.test(subject)) return report(await openDirectory(subject, flags));
  if (flags.topic !== undefined) throw mistake(`--topic goes with a path. Write ./${subject} if that is a directory.`);
  await withCluster(propertiesOf(flags), async (cluster) => report(await brokerRecords(cluster, subject, sinceMs)));
}

const MAX_CELL_BYTES = 80;

function keyOf({ start }: KeyCount): Buffer {
  return Buffer.from(start, 'latin1');
}

/** Text in quotes, and other bytes as `--key-hex` takes them. `wholeBytes` is the size before any cut. */
function shown(bytes: Buffer, wholeBytes: number, maxBytes: number = MAX_CELL_BYTES): string {
  const kept = bytes.subarray(0, maxBytes);
  const isCut = kept.length < wholeBytes;
  // A cut may fall inside a character.
  const text = [0, 1, 2, 3]
    .slice(0, isCut ? 4 : 1)
    .map((drop) => kept.subarray(0, kept.length - drop))
    .find((part) => isUtf8(part));
  return `${text ? `"${text}"` : `0x${kept.toString('hex')}`}${isCut ? '...' : ''}`;
}

function percent(part: number, whole: number): string {
  return `${(whole === 0 ? 0 : (100 * part) / whole).toFixed(1)}%`;
}

function keysLines(topic: string, report: KeysReport): string[] {
  const { records, keyless, tombstones, distinctKeys, isExact, skew, partitions, hottest } = report;
  const summary = `${topic}: ${counted(records, 'record')}, ${isExact ? '' : 'about '}${counted(distinctKeys, 'key')}, ${counted(tombstones, 'tombstone')}, ${formatCount(keyless)} without a key.`;
  if (records === 0) return [summary];
  const amounts: Column<KeyCount | PartitionLoad>[] = [
    { title: 'SHARE', cell: (row) => percent(row.records, records), align: 'right' },
    { title: 'BYTES', cell: ({ sizeBytes }) => formatBytes(sizeBytes), align: 'right' },
  ];
  const partitionColumns: Column<PartitionLoad>[] = [
    { title: 'PARTITION', cell: ({ partition }) => partition, align: 'right' },
    { title: 'RECORDS', cell: (row) => row.records, align: 'right' },
    ...amounts,
  ];
  const keyColumns: Column<KeyCount>[] = [
    { title: 'PARTITION', cell: ({ partition, isInSeveral }) => (isInSeveral ? 'several' : partition), align: 'right' },
    {
      title: 'RECORDS',
      cell: (row) => (row.uncounted > 0 ? `${row.records} to ${row.records + row.uncounted}` : row.records),
      align: 'right',
    },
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
    { title: 'PARTITION', cell: ({ partition }) => partition, align: 'right' },
    { title: 'OFFSET', cell: ({ offset }) => offset, align: 'right' },
    { title: 'TIME', cell: ({ timestamp }) => (timestamp < 0 ? '-' : formatTime(timestamp)) },
    { title: 'VALUE', cell: (row) => valueText(row) },
  ];
  return [
    `${shown(key, key.length)}: ${counted(records, 'record')}${history.length < records ? `, of which these are the last ${history.length}` : ''}.`,
    ...(partitions.length > 1
      ? [`It lies in the partitions ${partitions.join(', ')}, between which only timestamps tell the order.`]
      : []),
    '',
    ...formatTable(columns, history),
    '',
    `Latest: ${valueText(latest, Infinity)}`,
  ];
}
