// What the brokers' files hold, compared between the replicas of a partition.
import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../src/platform/errors.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { Time } from '../support/broker-requests.ts';
import type { KlammCluster } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { splitBatches } from '../support/wire-batches.ts';
import type { Violation } from './checker.ts';

/** The offsets that every replica has to hold. */
export interface Span {
  startOffset: number;
  endOffset: number;
}

const MIN_LOOKS = 3;
const WHOLE: Span = { startOffset: 0, endOffset: Infinity };

export function partitionsIn({ directory }: BrokerProcess): string[] {
  return readdirSync(directory)
    .filter((name) => /^(?!__cluster_metadata)\w+-\d+$/.test(name))
    .sort();
}

/** The segments of one partition, in order. */
export function segmentsOf({ directory }: BrokerProcess, partition: string): string[] {
  const names = readdirSync(join(directory, partition)).filter((name) => name.endsWith('.log'));
  return names.sort().map((name) => join(directory, partition, name));
}

export const baseOffsetOf = (segment: string) => Number.parseInt(basename(segment), 10);

/** Replicas roll at different offsets, so a log is taken as its batches. */
function batchesIn(segments: readonly Buffer[], { startOffset, endOffset }: Span): Buffer[] {
  return segments.flatMap(splitBatches).filter((batch) => {
    const { baseOffset, lastOffset } = readHeader(batch, 0);
    return lastOffset >= startOffset && baseOffset < endOffset;
  });
}

/** Takes each replica's segments. Their batches have to be the same, byte for byte. */
export function checkDenseReplicas(partition: string, logs: readonly Buffer[][], span = WHOLE): Violation[] {
  const batches = logs.map((segments) => batchesIn(segments, span));
  const longest = batches.reduce((a, b) => (b.length > a.length ? b : a));
  const odd = longest.find((batch, index) => batches.some((own) => !own[index]?.equals(batch)));
  const hasTail = (segment: Buffer) => Buffer.concat(splitBatches(segment)).length < segment.length;
  if (!odd && !(span.endOffset === Infinity && logs.flat().some(hasTail))) return [];
  const where = odd ? `from offset ${readHeader(odd, 0).baseOffset}` : 'after the last whole batch of a segment';
  return [
    { kind: 'replicas-differ', detail: `${partition}, ${where}; batches ${batches.map(({ length }) => length)}` },
  ];
}

/** Each replica is compacted in its own time, so one may lack a record of another only if the cleaner may drop it. */
export function checkCompactedReplicas(
  partition: string,
  logs: readonly Buffer[][],
  span = WHOLE,
  mayLack = (_offset: number) => false,
): Violation[] {
  const differ = (how: string): Violation[] => [{ kind: 'replicas-differ', detail: `${partition}, ${how}` }];
  const batches = logs.map((segments) => batchesIn(segments, { ...span, endOffset: Infinity }));
  const damagedAt = batches.findIndex((own) => !own.every(hasValidChecksum));
  if (damagedAt >= 0) return differ(`with a damaged batch in replica ${damagedAt + 1}`);
  const replicas = batches.map((own) => new Map(own.flatMap(entriesOf).map((entry) => [entry.offset, entry])));
  const all = replicas.flatMap((entries) => [...entries.values()]).sort((a, b) => a.offset - b.offset);
  const latest = new Map(all.map(({ key, offset }) => [key, offset]));
  for (const { offset, key, content, isLasting } of all.filter((entry) => entry.offset < span.endOffset)) {
    for (const [at, replica] of replicas.entries()) {
      const own = replica.get(offset);
      if (own && own.content !== content) return differ(`at offset ${offset}`);
      if (own || !isLasting || latest.get(key) !== offset || mayLack(offset)) continue;
      return differ(`where replica ${at + 1} lacks offset ${offset}, the latest value of its key in another`);
    }
  }
  return [];
}

function entriesOf(batch: Buffer) {
  const { attributes, leaderEpoch } = readHeader(batch, 0);
  return readRecords(batch).map(({ offset, key, value }) => ({
    offset,
    key: key?.toString('hex'),
    content: `${leaderEpoch} ${key?.toString('hex')} ${value?.toString('hex')}`,
    // Tombstones, markers and aborted records go without a successor.
    isLasting: value !== null && (attributes & Attribute.transactional) === 0,
  }));
}

/** Compares the files of running brokers, below an offset if they are still being written. */
async function compare(cluster: KlammCluster, partition: string, endOffset: number): Promise<Violation[]> {
  const [topic] = partition.split('-');
  const paths = cluster.brokers.map((broker) => segmentsOf(broker, partition));
  const logs = paths.map((own) => own.map((path) => readFileSync(path)));
  if (topic === 'keyed' || topic.startsWith('__')) {
    return checkCompactedReplicas(partition, logs, { startOffset: 0, endOffset });
  }
  let startOffset = 0;
  // Each replica of these has its own local start, and the final read shows whether the store has the rest.
  if (topic === 'tiered' || topic === 'toggled') startOffset = Math.max(...paths.map(([first]) => baseOffsetOf(first)));
  if (topic === 'trimmed') startOffset = await offsetOf(cluster, partition, 'startOffset');
  return checkDenseReplicas(partition, logs, { startOffset, endOffset });
}

/** As the partition's leader gives it. */
export function offsetOf(cluster: KlammCluster, partition: string, which: keyof Span): Promise<number> {
  const [topic, index] = partition.split('-');
  const ask = async () => {
    const leader = await cluster.leaderOf(topic, Number(index));
    const response = await leader.listOffset(topic, which === 'endOffset' ? Time.latest : Time.earliest, {
      partition: Number(index),
    });
    return response.errorCode === 0 && response;
  };
  return until(`an offset of ${partition}`, ask).then(({ offset }) => offset);
}

/** A difference counts only if it stays, since files are swapped and deleted as they are read, and followers lag. */
export async function compareReplicas(
  cluster: KlammCluster,
  endOffsets: ReadonlyMap<string, number>,
  timeoutMs: number,
): Promise<Violation[]> {
  const deadlineMs = performance.now() + timeoutMs;
  const violations: Violation[] = [];
  for (const [partition, endOffset] of endOffsets) {
    for (let looks = 1; ; looks++) {
      const found = await compare(cluster, partition, endOffset).catch((error): Violation[] => {
        if (codeOf(error) !== 'ENOENT') throw error;
        return [{ kind: 'replicas-differ', detail: `${partition}: ${error.message}` }];
      });
      if (found.length === 0) break;
      if (looks >= MIN_LOOKS && performance.now() > deadlineMs) {
        violations.push(...found);
        break;
      }
      await sleep(100);
    }
  }
  return violations;
}
