import { isUtf8 } from 'node:buffer';
import { formatBytes, formatTime } from '../../../config/units.ts';
import type { KeyCount } from '../../../reports/keys/hottest.ts';
import type { KeyHistory, KeyRecord, KeysReport, PartitionLoad } from '../../../reports/keys/reports.ts';
import { counted, formatCount } from '../../../reports/words.ts';
import { type Column, formatTable } from '../table.ts';

const MAX_CELL_BYTES = 80;

export function keyOf({ start }: KeyCount): Buffer {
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

export function keysLines(topic: string, report: KeysReport): string[] {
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

export function historyLines(key: Buffer, { records, partitions, history }: KeyHistory, latest: KeyRecord): string[] {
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
