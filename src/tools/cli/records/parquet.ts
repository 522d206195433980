// The columns are the fields of the JSON Lines, with bytes in place of base64.
import type * as Parquet from 'hyparquet-writer';
import type * as Snappy from 'snappy';
import type { TopicPartition } from '../../../client/leaders.ts';
import { loadNative, loadPackage } from '../../../platform/lazy.ts';
import { type RecordCursor, timestampAt } from '../../../record/cursor.ts';
import type { BatchHeader } from '../../../record/header.ts';
import type { FieldDecoder } from './decoding.ts';
import { textAt } from './record-json.ts';

/** A row group is held in memory until it has this much. */
const GROUP_BYTES = 8 * 1024 * 1024;
const GROUP_ROWS = 20_000;
/** Each header costs about this much memory beside its bytes. */
const HEADER_BYTES = 200;

export interface RecordWriter {
  /** It may throw `NotReady`, and has then written nothing. */
  add(cursor: RecordCursor, header: BatchHeader, from: TopicPartition): void;
  finish(): void;
}

type Element = Parquet.SchemaElement;

const text = (name: string): Element => ({
  name,
  type: 'BYTE_ARRAY',
  converted_type: 'UTF8',
  repetition_type: 'OPTIONAL',
});
const payload = (name: string): Element[] => [
  text(name),
  { name: `${name}Bytes`, type: 'BYTE_ARRAY', repetition_type: 'OPTIONAL' },
];

function columnsOf(hasSchemas: boolean): Element[] {
  const field = (name: string): Element[] => [
    ...payload(name),
    ...(hasSchemas ? [{ name: `${name}SchemaId`, type: 'INT32', repetition_type: 'OPTIONAL' } as const] : []),
  ];
  const logical_type = { type: 'TIMESTAMP', isAdjustedToUTC: true, unit: 'MILLIS' } as const;
  return [
    text('topic'),
    { name: 'partition', type: 'INT32', repetition_type: 'REQUIRED' },
    { name: 'offset', type: 'INT64', repetition_type: 'REQUIRED' },
    { name: 'timestamp', type: 'INT64', converted_type: 'TIMESTAMP_MILLIS', logical_type, repetition_type: 'OPTIONAL' },
    ...field('key'),
    ...field('value'),
  ];
}

const HEADERS: Element[] = [
  { name: 'headers', converted_type: 'LIST', repetition_type: 'REQUIRED', num_children: 1 },
  { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
  { name: 'element', repetition_type: 'REQUIRED', num_children: 4 },
  ...payload('key'),
  ...payload('value'),
];

/** Queries skip row groups by these. Bounds of the other columns would only make the footer large. */
const WITH_STATISTICS = ['partition', 'offset', 'timestamp'];

export function createParquetWriter(
  write: (bytes: Uint8Array) => void,
  decode: FieldDecoder | undefined,
): RecordWriter {
  const { ByteWriter, ParquetWriter } = loadPackage<typeof Parquet>('hyparquet-writer');
  const columns = columnsOf(decode !== undefined);
  const names = [...columns.map(({ name }) => name), 'headers'];
  const output = new ByteWriter();
  const schema = [{ name: 'record', num_children: names.length }, ...columns, ...HEADERS];
  const snappy = loadNative<typeof Snappy>('snappy');
  const compressors = snappy && { SNAPPY: (page: Uint8Array) => snappy.compressSync(page, { copyOutputData: true }) };
  const parquet = new ParquetWriter({ writer: output, schema, ...(compressors && { compressors }) });
  let rows: unknown[][] = [];
  let heldBytes = 0;

  function drain(): void {
    write(output.getBytes());
    output.index = 0;
  }

  function writeGroup(): void {
    const columnData = names.map((name, index) => ({
      name,
      data: rows.map((row) => row[index]),
      statistics: WITH_STATISTICS.includes(name),
      offsetIndex: false,
    }));
    void parquet.write({ columnData, rowGroupSize: rows.length });
    [rows, heldBytes] = [[], 0];
    drain();
  }

  function cellsOf(cursor: RecordCursor, at: number, sizeBytes: number, decoder?: FieldDecoder): unknown[] {
    const decoded = sizeBytes > 0 ? decoder?.(cursor.bytes.subarray(at, at + sizeBytes)) : undefined;
    const plain = sizeBytes < 0 || decoded ? undefined : textAt(cursor.bytes, at, sizeBytes);
    const cells = [decoded?.json ?? plain ?? null, plain === undefined ? cursor.copy(at, sizeBytes) : null];
    heldBytes += Math.max(0, sizeBytes) + (decoded?.json.length ?? 0);
    return decoder ? [...cells, decoded?.schemaId ?? null] : cells;
  }

  return {
    add(cursor, header, { topic, partition }) {
      const key = cellsOf(cursor, cursor.keyAt, cursor.keyBytes, decode);
      const value = cellsOf(cursor, cursor.valueAt, cursor.valueBytes, decode);
      const headers: object[] = [];
      cursor.visitHeaders((nameAt, nameBytes, valueAt, valueBytes) => {
        const [name, content] = [cellsOf(cursor, nameAt, nameBytes), cellsOf(cursor, valueAt, valueBytes)];
        headers.push({ key: name[0], keyBytes: name[1], value: content[0], valueBytes: content[1] });
        heldBytes += HEADER_BYTES;
      });
      const [offset, timeMs] = [BigInt(header.baseOffset + cursor.offsetDelta), timestampAt(cursor, header)];
      rows.push([topic, partition, offset, timeMs === -1 ? null : BigInt(timeMs), ...key, ...value, headers]);
      if (rows.length >= GROUP_ROWS || heldBytes >= GROUP_BYTES) writeGroup();
    },
    finish() {
      if (rows.length > 0) writeGroup();
      void parquet.finish();
      drain();
    },
  };
}
