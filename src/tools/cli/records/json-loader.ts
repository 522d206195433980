// `produce --json` makes a faithful copy, or stops before the first record that the target would change or lose.
import { type ConfigEntry, valueIn } from '../../../client/admin.ts';
import { batchLimitOf } from '../../../client/producer.ts';
import { formatBytes, formatDuration, formatTime } from '../../../config/units.ts';
import { sumOf } from '../../../platform/lists.ts';
import { buildBatch } from '../../../record/build.ts';
import type { Codec } from '../../../record/header.ts';
import { counted } from '../../../reports/words.ts';
import { alterCommand } from '../../repartition/target.ts';
import { remark } from '../output.ts';
import { badLine, type LineReader } from './line-reader.ts';
import { type JsonRecord, readJsonLine } from './record-json.ts';

export interface LoadFlags {
  topic: string;
  partition?: number;
  repartition?: true;
  allowExpiry?: true;
}

export interface LoadTarget {
  /** These are undefined if this user may not read them. */
  readonly configs: readonly ConfigEntry[] | undefined;
  readonly codec: Codec;
  partitionCount(): number;
}

export interface JsonLoader {
  readonly read: LineReader;
  /** This is for a line that `read` has accepted. */
  readonly readAgain: LineReader;
}

export function createJsonLoader(flags: LoadFlags, { configs, codec, partitionCount }: LoadTarget): JsonLoader {
  const { topic } = flags;
  const limitOf = (name: string): number => {
    const applies = name.startsWith('klamm.') || valueIn(configs ?? [], 'cleanup.policy')?.includes('delete');
    const limit = Number(valueIn(configs ?? [], name) ?? -1);
    return applies && limit >= 0 ? limit : Infinity;
  };
  const ageConfig =
    limitOf('klamm.retention.max.ms') < limitOf('retention.ms') ? 'klamm.retention.max.ms' : 'retention.ms';
  const [maxAgeMs, maxBytes] = [limitOf(ageConfig), limitOf('retention.bytes')];
  const isRestamped = valueIn(configs ?? [], 'message.timestamp.type') === 'LogAppendTime';
  const isCompacted = valueIn(configs ?? [], 'cleanup.policy')?.includes('compact');
  const boundOf = (name: string): number => Number(valueIn(configs ?? [], name) ?? Infinity);
  const [maxMessageBytes, maxBeforeMs] = [boundOf('max.message.bytes'), boundOf('message.timestamp.before.max.ms')];
  const batchBytes = batchLimitOf(configs ?? []);
  const keepsPartitions = flags.partition === undefined && !flags.repartition;
  const bytesByPartition = new Map<number | undefined, number>();
  const warned = new Set<string>();
  const warnOnce = (kind: string, text: string): void => {
    if (!warned.has(kind)) remark(`Warning: ${text}.`);
    warned.add(kind);
  };

  function checkTime({ timestamp, isCopy }: JsonRecord): void {
    if (isCopy && !configs) warnOnce('configs', `this user may not read how long ${topic} keeps old records`);
    if (isCopy && isRestamped) {
      const advice = `Run ${alterCommand(topic, 'message.timestamp.type=CreateTime')}, or take "timestamp" out of the lines`;
      throw badLine(`has a timestamp that ${topic} would replace. ${advice}`);
    }
    if (flags.allowExpiry || isRestamped || timestamp < 0 || timestamp >= Date.now() - maxAgeMs) return;
    if (!isCopy && warned.has('age')) return;
    const fact = `is from ${formatTime(timestamp)}, and ${topic} keeps records for only ${formatDuration(maxAgeMs)}`;
    // A time that was typed by hand is meant, as in a trial of retention.
    if (!isCopy) warnOnce('age', `a record ${fact}`);
    else throw badLine(`${fact}. Run ${alterCommand(topic, `${ageConfig}=-1`)}, or add --allow-expiry`);
  }

  /** The broker would reject these too, but only after it has taken the lines before them. */
  function checkAcceptable(record: JsonRecord): void {
    const { key, value, headers = [], timestamp } = record;
    if (isCompacted && !key) throw badLine(`has no key, which ${topic} needs, since it is compacted`);
    if (!isRestamped && timestamp >= 0 && Date.now() - timestamp > maxBeforeMs) {
      const limit = `message.timestamp.before.max.ms of ${formatDuration(maxBeforeMs)}`;
      throw badLine(`is from ${formatTime(timestamp)}, and ${topic} has a ${limit}. Raise that config`);
    }
    const headerBytes = sumOf(headers, (each) => each.name.length + (each.value?.length ?? 0));
    if ((key?.length ?? 0) + (value?.length ?? 0) + headerBytes < batchBytes) return;
    const sizeBytes = buildBatch([record], { codec }).length;
    if (sizeBytes <= maxMessageBytes) return;
    const advice = `Run ${alterCommand(topic, `max.message.bytes=${sizeBytes}`)}`;
    const orCompress = codec === 'none' ? ', or add --compression-codec if its source was compressed' : '';
    throw badLine(`takes ${sizeBytes} bytes, and ${topic} accepts ${maxMessageBytes}. ${advice}${orCompress}`);
  }

  /** Compression and framing make the stored size uncertain, so this only warns. */
  function checkSize({ key, value }: JsonRecord, partition: number | undefined): void {
    const sizeBytes = (bytesByPartition.get(partition) ?? 0) + (key?.length ?? 0) + (value?.length ?? 0);
    bytesByPartition.set(partition, sizeBytes);
    if (sizeBytes <= maxBytes * (partition === undefined ? partitionCount() : 1) || warned.has('size')) return;
    warnOnce(
      'size',
      `${topic} keeps ${formatBytes(maxBytes)} in a partition, so it may delete the first of these records`,
    );
  }

  function readAgain(line: Buffer): JsonRecord | undefined {
    const record = readJsonLine(line);
    return keepsPartitions || !record ? record : { ...record, partition: flags.partition };
  }

  function read(line: Buffer): JsonRecord | undefined {
    const record = readAgain(line);
    if (!record) return undefined;
    const { partition } = record;
    if (partition !== undefined && partition >= partitionCount()) {
      const advice = 'Give the topic as many as the source has, or add --repartition';
      throw badLine(
        `is for partition ${partition}, and ${topic} has ${counted(partitionCount(), 'partition')}. ${advice}`,
      );
    }
    checkAcceptable(record);
    checkTime(record);
    if (maxBytes < Infinity && !flags.allowExpiry) checkSize(record, partition);
    return record;
  }

  return { read, readAgain };
}
