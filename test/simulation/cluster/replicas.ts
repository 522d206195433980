// What the brokers' files hold. A look at them takes no virtual time, so it sees one moment.
import { dirname } from 'node:path';
import { readFile } from '../../../src/platform/disk/files.ts';
import { buildBatch } from '../../../src/record/build.ts';
import { readRecords } from '../../../src/record/cursor.ts';
import {
  At,
  Attribute,
  HEADER_BYTES,
  hasValidChecksum,
  MAGIC,
  PREFIX_BYTES,
  readHeader,
} from '../../../src/record/header.ts';
import { unflushedMarkOf } from '../../../src/storage/format/file-names.ts';
import { checkCompactedReplicas, checkDenseReplicas } from '../../faults/replicas.ts';
import type { MemoryDisk } from '../../support/memory-disk.ts';
import type { Broker, Cluster, TopicPartition } from './cluster.ts';
import { PartitionModel, type Sent } from './model.ts';

export const LOG_DIR = '/data';

export function filesIn(disk: MemoryDisk, directory: string, pattern: RegExp): string[] {
  const names = disk.stat(directory) ? disk.list(directory).map(({ name }) => name) : [];
  return names
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => `${directory}/${name}`);
}

/** Damage that has been deleted since may stay in a file, so this finds the batches that follow it too. */
function soundBatches(bytes: Buffer): Buffer[] {
  const batches: Buffer[] = [];
  for (let at = 0; at + HEADER_BYTES <= bytes.length; ) {
    const sizeBytes = bytes[at + At.magic] === MAGIC ? PREFIX_BYTES + bytes.readInt32BE(at + At.length) : 0;
    const batch = sizeBytes >= HEADER_BYTES && at + sizeBytes <= bytes.length && bytes.subarray(at, at + sizeBytes);
    const isSound = batch && hasValidChecksum(batch);
    if (isSound) batches.push(batch);
    at += isSound ? sizeBytes : 1;
  }
  return batches;
}

export function readReplica(broker: Broker, { name }: TopicPartition) {
  const disk = broker.disk.view();
  const segments = filesIn(disk, `${LOG_DIR}/${name}`, /^\d+\.log$/).map((path) => {
    const bytes = readFile(disk, path);
    return { path, baseOffset: Number(path.slice(-24, -4)), batches: soundBatches(bytes) };
  });
  // A slow disk may get the next segment's writes before this one's last. The files then hold no more than up to here.
  const unwritten = segments.findIndex(({ path, baseOffset, batches }, at) => {
    const endOffset = batches.length > 0 ? readHeader(batches.at(-1), 0).lastOffset + 1 : baseOffset;
    return endOffset < segments[at + 1]?.baseOffset && disk.stat(unflushedMarkOf(dirname(path), baseOffset));
  });
  if (unwritten >= 0) segments.length = unwritten + 1;
  const [mark] = filesIn(disk, `${LOG_DIR}/${name}`, /^klamm-start-/);
  const batches = segments.flatMap((segment) => segment.batches);
  const lastOffset = batches.length > 0 ? readHeader(batches.at(-1), 0).lastOffset : -1;
  return {
    broker,
    segments,
    batches,
    startOffset: Math.max(segments[0]?.baseOffset ?? 0, Number(mark?.match(/klamm-start-(\d+)/)[1] ?? 0)),
    endOffset: Math.max(lastOffset + 1, segments.at(-1)?.baseOffset ?? 0),
    /** In the middle of a swap the `.log` files are not the log. */
    isSwapping: filesIn(disk, `${LOG_DIR}/${name}`, /\.swap$/).length > 0,
  };
}

export type Replica = ReturnType<typeof readReplica>;

/** What all copies of a batch have in common, of a topic that is not compacted. A purge keeps each batch's header. */
export function lastingPartOf(model: PartitionModel, batch: Buffer): Buffer {
  const header = readHeader(batch, 0);
  if (!model.mayBePurged || header.attributes & Attribute.control) return batch;
  const kept = readRecords(batch).filter(
    (found) => found.offset >= model.startOffset && !model.isPurgeable(model.sentAs(found)),
  );
  const { baseOffset, lastOffset, leaderEpoch, producerId, producerEpoch, baseSequence } = header;
  const value = Buffer.from(`${kept.map((found) => `${model.sentAs(found).id} at ${found.offset}`)}`);
  const records = Array.from({ length: lastOffset - baseOffset + 1 }, () => ({ value, timestamp: 0 }));
  return buildBatch(records, { baseOffset, leaderEpoch, producerId, producerEpoch, baseSequence });
}

const recordAt = (logs: Buffer[][], offset: number) =>
  logs
    .flat()
    .filter((batch) => readHeader(batch, 0).lastOffset >= offset)
    .flatMap(readRecords)
    .find((found) => found.offset === offset);

/** How the replicas differ below `endOffset`, or undefined if they agree. Each may have deleted more than another. */
export function differenceOf(partition: TopicPartition, replicas: Replica[], startOffset: number, endOffset: number) {
  const short = replicas.find((replica) => replica.endOffset < endOffset);
  if (short) return `${partition.name} ends at ${short.endOffset} on ${short.broker.host}, before ${endOffset}`;
  const isDense = partition instanceof PartitionModel && !partition.compacts;
  const span = { startOffset: Math.max(startOffset, ...replicas.map((each) => each.startOffset)), endOffset };
  const logs = replicas.map(({ batches }) => batches);
  const isPurged = partition instanceof PartitionModel && partition.mayBePurged;
  const mayLack = (offset: number) => isPurged && partition.isPurgeable(partition.sentAs(recordAt(logs, offset)));
  const [violation] = isDense
    ? checkDenseReplicas(
        partition.name,
        logs.map((batches) => batches.map((batch) => lastingPartOf(partition, batch))),
        span,
      )
    : checkCompactedReplicas(partition.name, logs, span, mayLack);
  return violation && `${violation.detail}, on ${replicas.map(({ broker }) => broker.host)}`;
}

/** Each replica must be fit to lead: it has what the model has, and a marker for each transaction. */
export function checkReplica(model: PartitionModel, replica: Replica, startOffset: number, endOffset: number) {
  const witness = `the replica on ${replica.broker.host}`;
  if (!model.isTiered) model.noteStart(replica.startOffset, witness);
  const { entries } = model.read(replica.batches, Math.max(startOffset, replica.startOffset), witness, endOffset);
  const open = new Map<number, Sent[]>();
  for (const { producerId, record, commits, offset } of entries) {
    if (record?.transaction) open.set(producerId, [...(open.get(producerId) ?? []), record]);
    if (commits === undefined) continue;
    for (const { transaction } of open.get(producerId) ?? []) {
      transaction.settle(commits ? 'committed' : 'aborted', `${witness} of ${model.name}, at ${offset}`);
    }
    open.delete(producerId);
  }
  for (const [{ offset }] of open.values()) {
    model.fail(`${witness} has no marker for the transaction at ${offset}`);
  }
  return entries.flatMap(({ record }) => record ?? []);
}

/** Resolves once all replicas are in sync and end at the same offset. */
export function untilLevel(cluster: Cluster, partition: TopicPartition): Promise<Replica[]> {
  return cluster.world.until(`the replicas of ${partition.name} to be level`, () => {
    const { replicas: ids, isr, adding = [], removing = [] } = cluster.latest(partition);
    if (isr.length < ids.length || adding.length + removing.length > 0) return undefined;
    const replicas = ids.map((id) => readReplica(cluster.broker(id), partition));
    return (
      replicas.every(({ endOffset, isSwapping }) => endOffset === replicas[0].endOffset && !isSwapping) && replicas
    );
  });
}
