// What parses must also be safe to act on. So changed requests, and changed files, meet a whole broker.
import { expect, test } from 'vitest';
import { writeFile } from '../../src/platform/disk/files.ts';
import { decode } from '../../src/protocol/codec.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { classDecoder } from '../../src/tools/dump/decoders.ts';
import { dumpFile } from '../../src/tools/dump/dump.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { randomMessage } from '../support/random-messages.ts';
import { batchOf, splitBatches } from '../support/wire-batches.ts';
import { contentsOf, FEW_PARTITIONS, writeTransactions } from '../verify/support.ts';
import { accepts, BUG, isTyped, SEEDS, watchCost } from './harness.ts';
import { mutate } from './mutate.ts';
import { APIS, sealed, sealedSnapshot, versionFor } from './targets.ts';

const REQUESTS = 3000;
const DIRECTORIES = 80;
const CONFIGS = {
  ...FEW_PARTITIONS,
  'log.initial.task.delay.ms': 0,
  'log.cleaner.backoff.ms': 100,
  'log.cleaner.dedupe.buffer.size': 1 << 20,
};
const DUMP = {
  showsRecords: true,
  decoder: classDecoder(),
  maxBytes: undefined,
  filter: undefined,
  mode: 'print',
  maxMessageBytes: 1 << 20,
} as const;

const bugsIn = (broker: MemoryBroker) =>
  broker.machine.logged.map(({ message }) => message).filter((message) => BUG.test(message));

test.each(SEEDS)('answers or rejects any request, and then still works, with seed %i', async (seed) => {
  const random = seededRandom(seed);
  const broker = await startWithTopic(SMALL_SEGMENTS, CONFIGS);
  const failures = new Set<string>();
  let answered = 0;
  for (let round = 0; round < REQUESTS; round++) {
    const api = random.pick(APIS);
    const version = versionFor(random, api);
    const sample = randomMessage(random, api.request, version);
    const bytes = random.chance(0.5) ? sample : mutate(random, sample);
    const parse = (input: Buffer) => decode(api.request, version, new Reader(input));
    if (!accepts(parse, bytes)) continue;
    const expectCheap = watchCost();
    broker.send(api, version, parse(bytes)).then(
      () => answered++,
      (error) =>
        isTyped(error) ||
        failures.add(`${api.name} v${version}: ${error.stack.split('\n', 3)} ${JSON.stringify(parse(bytes))}`),
    );
    await broker.machine.clock.advance(random.pick([0, 0, 0, 50]));
    expectCheap();
  }
  expect([...failures, ...bugsIn(broker)].slice(0, 5)).toEqual([]);
  expect(answered).toBeGreaterThan(REQUESTS / 3);
  const next = await startOn(broker.machine.disk.kill(), CONFIGS);
  await next.createTopic('afterwards');
  expect(await next.append('afterwards', batchOf('a=1'))).toBe(0);
  expect(bugsIn(next)).toEqual([]);
});

async function soundFiles(random: SeededRandom): Promise<[path: string, bytes: Buffer][]> {
  const broker = await startWithTopic(
    { ...SMALL_SEGMENTS, 'cleanup.policy': 'compact,delete', 'min.cleanable.dirty.ratio': 0 },
    FEW_PARTITIONS,
  );
  await writeTransactions(broker, ['t'], random, broker.machine.clock.wallMs());
  await broker.send(FindCoordinator, 4, { coordinatorKeys: ['g'] });
  await broker.send(OffsetCommit, 8, { groupId: 'g', topics: [{ name: 't', partitions: [{ committedOffset: 3 }] }] });
  return Object.entries(contentsOf(await stop(broker), '/data')).map(([path, hex]) => [path, Buffer.from(hex, 'hex')]);
}

function mutateFile(random: SeededRandom, path: string, bytes: Buffer): Buffer {
  if (path.endsWith('.snapshot') && random.chance(0.8)) return sealedSnapshot(mutate(random, bytes));
  const batches = path.endsWith('.log') && random.chance(0.7) ? splitBatches(bytes) : [];
  if (batches.length === 0) return mutate(random, bytes);
  const chosen = random.pick(batches);
  return Buffer.concat(batches.map((batch) => (batch === chosen ? sealed(mutate(random, batch)) : batch)));
}

async function useBroker(disk: MemoryDisk): Promise<void> {
  const broker = await startOn(disk, CONFIGS).catch((error) =>
    isTyped(error) && !BUG.test(error.message) ? undefined : Promise.reject(error),
  );
  if (!broker) return;
  const failures: unknown[] = [];
  const requests = [
    ...[0, 20, 45, 70, 95].map((offset) => broker.fetch('t', offset, { isolationLevel: offset % 2 })),
    ...[-3, 0, broker.machine.clock.wallMs() - 970].map((time) => broker.listOffset('t', time)),
    broker.produce('t', batchOf('a=1', broker.machine.clock.wallMs())),
    broker.send(OffsetFetch, 7, { groupId: 'g', topics: null }),
  ];
  for (const request of requests) request.catch((error) => failures.push(error));
  await broker.machine.clock.advance(300);
  expect([...failures, ...bugsIn(broker)]).toEqual([]);
}

test.each(SEEDS)(
  'starts on, verifies, dumps and repairs a directory with any file changed, with seed %i',
  async (seed) => {
    const random = seededRandom(seed);
    const files = await soundFiles(random);
    const kindOf = (path: string) => path.replace(/\d{20}/, '');
    const kinds = [...new Set(files.map(([path]) => kindOf(path)))].flatMap((kind) =>
      Array(kind.endsWith('.log') ? 4 : 1).fill(kind),
    );
    for (let round = 0; round < DIRECTORIES; round++) {
      const kind = random.pick(kinds);
      const [changedPath, sound] = random.pick(files.filter(([path]) => kindOf(path) === kind));
      const changed = mutateFile(random, changedPath, sound);
      const lost = random.chance(0.5) ? /cleanshutdown|recovery-point/ : /^$/;
      const [first, second] = [new MemoryDisk(), new MemoryDisk()].map((disk) => {
        for (const [path, bytes] of files.filter(([each]) => !lost.test(each))) {
          disk.makeDirectory(path.replace(/\/[^/]*$/, ''));
          writeFile(disk, path, path === changedPath ? changed : bytes);
        }
        return disk;
      });
      try {
        const expectCheap = watchCost();
        await useBroker(first);
        const { findings } = verify(second, '/data', { opensRecords: true });
        expect(findings.filter(({ message }) => BUG.test(message))).toEqual([]);
        const after = await repair(second, '/data', { opensRecords: true });
        expect(after.findings.filter(({ isRepairable }) => isRepairable)).toEqual([]);
        expectCheap();
        writeFile(second, changedPath, changed);
        accepts(() => [...dumpFile(second, changedPath, DUMP)], changed);
      } catch (cause) {
        // A change under a good checksum can spell a later format, which is rightly rejected.
        if (/UNSUPPORTED|NEWER_FORMAT/.test(cause.code)) continue;
        cause.message = `Round ${round}, ${changedPath}: ${cause.message}`;
        throw cause;
      }
    }
  },
);
