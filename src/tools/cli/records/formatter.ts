import type { Properties } from '../../../client/client-config.ts';
import type { TopicPartition } from '../../../client/leaders.ts';
import { printValue } from '../../../config/definition.ts';
import { KlammError } from '../../../platform/errors.ts';
import { printable } from '../../../platform/logger.ts';
import { type RecordCursor, timestampAt } from '../../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../../record/header.ts';
import type { Sink } from '../../../record/sink.ts';
import { shortestFloat } from '../../../schemas/json-text.ts';
import { mistake } from '../flags.ts';
import type { FieldDecoder } from './decoding.ts';
import { type LineStyle, recordLine } from './record-json.ts';

/** Appends the cursor's current record. */
export type Formatter = (output: Sink, cursor: RecordCursor, header: BatchHeader, from: TopicPartition) => void;

export function createJsonFormatter(isTerminal: boolean, style: LineStyle): Formatter {
  return (output, cursor, header, from) => {
    const line = recordLine(cursor, header, from, style);
    output.appendText(`${isTerminal ? printable(line) : line}\n`);
  };
}

function timeText(cursor: RecordCursor, header: BatchHeader): string {
  if (header.magic === 0) return 'NO_TIMESTAMP';
  return `${header.attributes & Attribute.logAppendTime ? 'LogAppendTime' : 'CreateTime'}:${timestampAt(cursor, header)}`;
}

/** Prints what Kafka's default formatter prints, by its properties. */
export function createFormatter(
  properties: Properties,
  isTerminal: boolean,
  decode: FieldDecoder | undefined,
): Formatter {
  const bytesOf = (name: string, fallback: string): Buffer => Buffer.from(properties.text(name) ?? fallback);
  const [between, after] = [bytesOf('key.separator', '\t'), bytesOf('line.separator', '\n')];
  const [betweenHeaders, nullLiteral] = [bytesOf('headers.separator', ','), bytesOf('null.literal', 'null')];
  const bySchema = decode && ((bytes: Buffer) => decode(bytes)?.json);
  const [ofKeys, ofValues, ofHeaders] = ['key', 'value', 'headers'].map(
    (part) => deserializerNamed(properties.text(`${part}.deserializer`)) ?? (part === 'headers' ? undefined : bySchema),
  );

  function appendStored(output: Sink, bytes: Buffer, at: number, sizeBytes: number, read?: Deserializer): void {
    const text = sizeBytes < 0 ? undefined : read?.(bytes.subarray(at, at + sizeBytes));
    if (sizeBytes < 0) output.append(nullLiteral);
    else if (isTerminal) output.appendText(printable(text ?? bytes.toString(undefined, at, at + sizeBytes)));
    else if (text === undefined) output.append(bytes, at, at + sizeBytes);
    else output.appendText(text);
  }

  const appendHeaders: Formatter = (output, cursor) => {
    const headers = cursor.headers();
    if (headers.length === 0) output.appendText('NO_HEADERS');
    headers.forEach(({ name, value }, index) => {
      if (index > 0) output.append(betweenHeaders);
      output.appendText(`${isTerminal ? printable(name) : name}:`);
      appendStored(output, value ?? nullLiteral, 0, value?.length ?? -1, ofHeaders);
    });
  };

  const parts: Record<string, Formatter> = {
    timestamp: (output, cursor, header) => output.appendText(timeText(cursor, header)),
    topic: (output, _cursor, _header, { topic }) => output.appendText(`Topic:${isTerminal ? printable(topic) : topic}`),
    partition: (output, _cursor, _header, { partition }) => output.appendText(`Partition:${partition}`),
    offset: (output, { offsetDelta }, { baseOffset }) => output.appendText(`Offset:${baseOffset + offsetDelta}`),
    epoch: (output, _, { leaderEpoch }) => output.appendText(`Epoch:${leaderEpoch < 0 ? 'NOT_PRESENT' : leaderEpoch}`),
    headers: appendHeaders,
    key: (output, { bytes, keyAt, keyBytes }) => appendStored(output, bytes, keyAt, keyBytes, ofKeys),
    value: (output, { bytes, valueAt, valueBytes }) => appendStored(output, bytes, valueAt, valueBytes, ofValues),
  };
  const printed = Object.entries(parts)
    .filter(([name]) => properties.flag(`print.${name}`, name === 'value'))
    .map(([, part]) => part);
  return (output, cursor, header, from) => {
    let left = printed.length;
    for (const part of printed) {
      part(output, cursor, header, from);
      output.append(--left > 0 ? between : after);
    }
  };
}

/** Gives undefined for bytes that are printed as they are. */
export type Deserializer = (bytes: Buffer) => string | undefined;

function fixed(sizeBytes: number, read: Deserializer): Deserializer {
  return (bytes) => {
    if (bytes.length === sizeBytes) return read(bytes);
    throw new KlammError('KLAMM_BAD_INPUT', `has ${bytes.length} bytes where the deserializer needs ${sizeBytes}`);
  };
}

const DESERIALIZERS = new Map<string, Deserializer>([
  ['String', String],
  ['UUID', String],
  ['Boolean', fixed(1, (bytes) => `${bytes[0] !== 0}`)],
  ['Short', fixed(2, (bytes) => `${bytes.readInt16BE()}`)],
  ['Integer', fixed(4, (bytes) => `${bytes.readInt32BE()}`)],
  ['Long', fixed(8, (bytes) => `${bytes.readBigInt64BE()}`)],
  ['Float', fixed(4, (bytes) => printValue(shortestFloat(bytes.readFloatBE())))],
  ['Double', fixed(8, (bytes) => printValue(bytes.readDoubleBE()))],
]);

/** The name is Kafka's class name, or its short form, such as `Long`. */
function deserializerNamed(name: string | undefined): Deserializer | undefined {
  if (!name) return undefined;
  const found = DESERIALIZERS.get(
    name.trim().replace(/^org\.apache\.kafka\.common\.serialization\.|Deserializer$/g, ''),
  );
  if (!found)
    throw mistake(`The deserializer ${name} is not supported. Use one of ${[...DESERIALIZERS.keys()].join(', ')}.`);
  return found;
}
