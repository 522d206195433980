// What it costs that Klamm syncs before it acknowledges. Each part has a table of its own.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { temporaryDir } from '../../src/platform/disk/temporary-dir.ts';
import { type BrokerCluster, startCluster } from '../../test/support/cluster.ts';
import { WRITE_CACHING, withNodeFlags } from '../brokers.ts';
import { withReplicatedTopic } from '../cluster/load.ts';
import { type Contender, withContenders } from '../contenders.ts';
import { closeTools } from '../groups/clients.ts';
import { SHAPES, type Shape } from '../groups/produce.ts';
import type { Group } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { PARTITIONS, produceLoad } from '../load/produce.ts';
import { DEFAULT_RUNS, measureInTurns, type Plan, record } from '../run.ts';
import type { Table } from '../table.ts';
import { flushDisk, PROMPT_DELETES } from '../topics.ts';
import { GB } from '../units.ts';
import { clientLine, type DurableLine, MAX_REQUESTS_AT_ONCE, rateOf, SECONDS, shapeLine, wideLine } from './lines.ts';
import { beside, checkSyncCount, checkSynced, DELAY_MS, runWriter, shimEnv, titleWith, withDelay } from './syncs.ts';

const DELAYS_MS = [0, DELAY_MS];
const WARM_UP_SECONDS = 20;
const LIBRARY_SECONDS = 1;
const FLUSH = { 'flush.messages': 1 };

interface Part {
  name: string;
  /** These share the warmed brokers with the lines of the other parts. */
  lines?: DurableLine[];
  run?(plan: Plan, table: Table): Promise<void>;
}

const REPLICA_MODES = [
  { name: 'write caching', isCaching: true, delayMs: 0 },
  ...DELAYS_MS.map((delayMs) => ({ name: 'defaults', isCaching: false, delayMs })),
];

function replicaFigures(cluster: BrokerCluster, shape: Shape, mode: (typeof REPLICA_MODES)[number], scale: number) {
  const { name, isCaching, delayMs } = mode;
  const topicOptions = { partitions: PARTITIONS, settings: isCaching ? WRITE_CACHING : {} };
  return withReplicatedTopic(cluster, topicOptions, async (topic, leaders) => {
    const batch = eventBatch(shape.recordCount, shape.valueBytes);
    const options = { maxBytes: GB * scale, maxSeconds: SECONDS * scale, leaders };
    await flushDisk(leaders[0]);
    const { requests, cost, syncs } = await withDelay(delayMs, () => produceLoad(leaders[0], topic, batch, options));
    if (!isCaching) {
      for (const { directory } of cluster.brokers) checkSynced(directory, `${topic}-`);
      checkSyncCount(syncs, requests * cluster.brokers.length, MAX_REQUESTS_AT_ONCE);
    }
    return [rateOf(titleWith(delayMs, `Three replicas, ${name}: ${shape.what}`), shape, requests / cost.seconds)];
  });
}

async function runReplicas({ kinds, scale, runs = DEFAULT_RUNS, overrides, nodeFlags }: Plan, table: Table) {
  if (!kinds.includes('klamm')) return;
  const cluster = await startCluster({
    settings: { ...PROMPT_DELETES, ...overrides },
    perBroker: () => withNodeFlags(nodeFlags, { env: shimEnv() }),
  });
  try {
    console.error('durable:replicas: warming up klamm');
    for (const shape of [SHAPES['100b'], SHAPES['16kb']]) {
      for (const mode of REPLICA_MODES.slice(0, 2)) await replicaFigures(cluster, shape, mode, scale);
    }
    for (let run = 0; run < runs; run++) {
      for (const shape of Object.values(SHAPES)) {
        for (const mode of REPLICA_MODES) {
          await record(table, 'durable:replicas', 'klamm', replicaFigures(cluster, shape, mode, scale));
        }
      }
    }
    // Node writes a profile only if it exits by itself.
    if (nodeFlags) await Promise.all(cluster.brokers.map((broker) => broker.stop()));
  } catch (error) {
    console.error(cluster.output(1000));
    throw error;
  } finally {
    await cluster.close();
  }
}

const APPENDS = [
  { what: 'One awaited append at a time', writers: 1, records: 1 },
  { what: '64 appends at once', writers: 64, records: 1 },
  { what: 'Lists of 100', writers: 1, records: 100 },
];

async function runLibrary({ kinds, scale, runs = DEFAULT_RUNS }: Plan, table: Table) {
  if (!kinds.includes('klamm')) return;
  const openLog = [process.execPath, '--import', import.meta.resolve('tsx'), beside('open-log.ts')];
  const sqlite = ['python3', beside('sqlite.py')];
  for (let run = 0; run < runs; run++) {
    for (const delayMs of DELAYS_MS) {
      for (const { what, writers, records } of APPENDS) {
        const measure = async (program: string[], ...args: number[]) => {
          const { count, seconds, syncs } = await runWriter(program, [LIBRARY_SECONDS * scale, ...args], delayMs);
          checkSyncCount(syncs, count, writers * records);
          return [{ title: titleWith(delayMs, what), unit: 'records/s', value: count / seconds }];
        };
        // SQLite has one writer at a time, so it does best with all that is under way in one transaction.
        await record(table, 'durable:library', 'sqlite', measure(sqlite, writers * records));
        await record(table, 'durable:library', 'klamm', measure(openLog, writers, records));
      }
    }
  }
}

const LOOKUP_RECORDS = 200_000;
const LOOKUPS = 30_000;

async function runLookups({ kinds, scale, runs = DEFAULT_RUNS }: Plan, table: Table) {
  if (!kinds.includes('klamm')) return;
  const measure = async (command: string, program: string, perAppend: number) => {
    const directory = temporaryDir('klamm-bench-');
    const sizes = [LOOKUP_RECORDS * scale, perAppend, LOOKUPS * scale].map((size) => `${Math.ceil(size)}`);
    const running = promisify(execFile)(command, [beside(`../library/${program}`), directory.path, ...sizes]);
    const { byOffset, byTime, inOrder } = JSON.parse((await running.finally(directory.remove)).stdout);
    return [
      { title: `Read one record, from appends of ${perAppend}`, unit: 'µs of CPU', value: byOffset },
      { title: `Find an offset by time, among appends of ${perAppend}`, unit: 'µs of CPU', value: byTime },
      { title: `Read the whole log, from appends of ${perAppend}`, unit: 'µs of CPU a record', value: inOrder },
    ];
  };
  for (let run = 0; run < runs; run++) {
    for (const perAppend of [1, 100, 1000]) {
      await record(table, 'durable:lookups', 'sqlite', measure('python3', 'lookups.py', perAppend));
      await record(table, 'durable:lookups', 'klamm', measure(process.execPath, 'lookups.js', perAppend));
    }
  }
}

const produceLines = (delayMs: number) => [
  ...(['100b', '16kb', '1mb'] as const).map((size) => shapeLine(size, delayMs)),
  wideLine(delayMs),
];

export const DURABLE_PARTS: Part[] = [
  { name: 'produce', lines: produceLines(0) },
  { name: 'delayed', lines: produceLines(DELAY_MS) },
  { name: 'flush', lines: DELAYS_MS.flatMap((ms) => [shapeLine('100b', ms, FLUSH), shapeLine('16kb', ms, FLUSH)]) },
  { name: 'clients', lines: DELAYS_MS.flatMap((ms) => [clientLine('java', ms), clientLine('kcat', ms)]) },
  { name: 'replicas', run: runReplicas },
  { name: 'library', run: runLibrary },
  { name: 'lookups', run: runLookups },
];

type Report = (name: string, run: (table: Table) => Promise<void>) => Promise<void>;

export async function runDurableGroup(chosen: readonly Part[], plan: Plan, report: Report): Promise<void> {
  const lines = chosen.flatMap((part) => part.lines ?? []);
  const group: Group = {
    name: 'durable',
    lines,
    isDurable: true,
    warmUpSeconds: WARM_UP_SECONDS,
    brokerOptions: async () => ({ env: shimEnv() }),
  };
  const disk: Contender = {
    column: 'limit',
    lines: lines.filter((line) => line.disk),
    measure: async (line: DurableLine, scale) => (await line.disk?.(scale)) ?? [],
  };
  // This outer report has no table. It keeps a failure to start or to warm up from stopping the other parts.
  await report(group.name, () =>
    withContenders(group, plan, async (brokers) => {
      for (const { name, lines } of chosen) {
        if (!lines) continue;
        await report(`durable:${name}`, (table) =>
          measureInTurns({ ...group, lines }, [...brokers, disk], plan, table),
        );
      }
    }).finally(closeTools),
  );
  for (const { name, run } of chosen) if (run) await report(`durable:${name}`, (table) => run(plan, table));
}
