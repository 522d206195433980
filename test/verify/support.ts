import type { Disk } from '../../src/platform/disk/disk.ts';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { At, CODECS, readHeader } from '../../src/record/header.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import type { BrokerRequests } from '../support/broker-requests.ts';
import type { SeededRandom } from '../support/random.ts';
import { batchOf, splitBatches } from '../support/wire-batches.ts';
import { PROTOCOLS, TransactionalProducer } from '../transactions/producer.ts';

export const FEW_PARTITIONS = { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1 };

export const EAGER_CLEANER = {
  'log.initial.task.delay.ms': 0,
  'log.cleaner.backoff.ms': 100,
  'log.cleaner.dedupe.buffer.size': 2 << 20,
};
export const EAGERLY_COMPACTED = {
  'cleanup.policy': 'compact',
  'internal.segment.bytes': 1000,
  'index.interval.bytes': 100,
  'min.cleanable.dirty.ratio': 0,
  'delete.retention.ms': 0,
};

/** Interleaves plain batches with transactions of both protocols, which all end. */
export async function writeTransactions(broker: BrokerRequests, topics: string[], random: SeededRandom, nowMs: number) {
  const producers: TransactionalProducer[] = [];
  for (const [index, protocol] of [...PROTOCOLS, ...PROTOCOLS].entries()) {
    producers.push(await TransactionalProducer.start(broker, `writer-${index}`, protocol));
  }
  const open = new Set<TransactionalProducer>();
  for (let step = 0; step < 60; step++) {
    const [producer, timestamp] = [random.pick(producers), nowMs - 1000 + step];
    const records = Array.from({ length: 1 + random.below(3) }, (_, index) => `k${step}=v${index}`).join(' ');
    const codec = random.pick(CODECS);
    if (random.chance(0.15))
      for (const topic of topics) await broker.produce(topic, batchOf(records, timestamp, { codec }));
    else if (open.has(producer) && random.chance(0.6)) {
      await producer.end(random.pick(['commit', 'abort']));
      open.delete(producer);
    } else {
      for (const topic of topics) await producer.write(topic, records, { timestamp, codec });
      open.add(producer);
    }
  }
  for (const producer of open) await producer.end(random.pick(['commit', 'abort']));
  return producers;
}

export function edit(disk: Disk, path: string, change: (bytes: Buffer) => unknown): void {
  const bytes = readFile(disk, path) as Buffer;
  const changed = change(bytes);
  writeFile(disk, path, Buffer.isBuffer(changed) ? changed : bytes);
  disk.sync(path);
}

export const flip =
  (at: number, mask = 1) =>
  (bytes: Buffer) =>
    void bytes.writeUInt8((bytes.at(at) ?? 0) ^ mask, at < 0 ? bytes.length + at : at);

/** Every file, by its path. */
export function contentsOf(disk: Disk, dir: string): Record<string, string> {
  const entries = disk.list(dir).flatMap(({ name, isDirectory }) => {
    const path = `${dir}/${name}`;
    return isDirectory ? Object.entries(contentsOf(disk, path)) : [[path, readFile(disk, path)?.toString('hex')]];
  });
  return Object.fromEntries(entries);
}

/** Harms some segments, each in one way. Gives the offsets whose records a repair may have to give up. */
export function damageSegments(disk: Disk, dir: string, random: SeededRandom): Set<number> {
  const bases = disk.list(dir).flatMap(({ name }) => (name.endsWith('.log') ? Number.parseInt(name, 10) : []));
  const harmed = new Set<number>();
  for (const baseOffset of new Set([random.pick(bases), ...bases.filter(() => random.chance(0.3))])) {
    edit(disk, pathOf(dir, baseOffset, '.log'), (bytes) => {
      const batches = splitBatches(Buffer.from(bytes));
      const target = random.pick(batches);
      const start = target.byteOffset - batches[0].byteOffset;
      const anywhere = start + random.below(target.length);
      const to = Math.min(bytes.length, anywhere + 1 + random.below(300));
      const harms = [
        () => flip(start + At.attributes + random.below(target.length - At.attributes), 1 << random.below(8))(bytes),
        () => flip(start + random.pick([3, 6, 7, 7, 8, 10, 11, At.magic]), 1 << random.below(8))(bytes),
        () => bytes.fill(0, anywhere, to),
        () => bytes.fill(random.bytes(300), anywhere, to),
        () => Buffer.concat([bytes.subarray(0, anywhere), bytes.subarray(to)]),
        () => bytes.subarray(0, random.pick([start, anywhere])),
      ];
      const after = random.pick(harms)() ?? bytes;
      let searchFrom = 0;
      for (const batch of batches) {
        const found = after.indexOf(batch, searchFrom);
        if (found >= 0) searchFrom = found + batch.length;
        if (found >= 0) continue;
        const header = readHeader(batch, 0);
        for (let offset = header.baseOffset; offset <= header.lastOffset; offset++) harmed.add(offset);
      }
      return after;
    });
  }
  return harmed;
}

/** The words of some records in shorthand, but for those at these offsets. */
export const without = (shorthand: string, offsets: ReadonlySet<number>) =>
  shorthand.split(' ').filter((word) => word && !offsets.has(Number.parseInt(word, 10)));
