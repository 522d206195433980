// Takes backups in a loop through the faults. Afterwards each is restored, and what it serves is held to the checker as
// if it were the cluster's final state.
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { AbortedFilter } from '../../src/record/aborted-filter.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { readHeader } from '../../src/record/header.ts';
import { GroupRequests } from '../groups/requests.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { startMinio } from '../support/stores.ts';
import { splitBatches } from '../support/wire-batches.ts';
import { checkHistory, type Violation } from './checker.ts';
import { History } from './history.ts';
import type { Stage } from './stage.ts';

export const BACKUP_STORES = ['folder', 'minio'] as const;
const PAUSE_MS = 1000;
/** A backup gives up on a fault after this, and the next carries on. */
const PATIENCE = ['request.timeout.ms=3000', 'default.api.timeout.ms=10000'].flatMap((each) => [
  '--command-property',
  each,
]);

/** The lengths of the history before a backup began, and after it had ended. */
interface Taken {
  id: string;
  before: number;
  after: number;
}

async function readCommitted(broker: BrokerProcess, topic: string, partition: number): Promise<string[]> {
  const lines: string[] = [];
  const [startOffset, endOffset] = [
    await broker.startOffset(topic, partition),
    await broker.endOffset(topic, partition),
  ];
  for (let offset = startOffset; offset < endOffset; ) {
    const { records, abortedTransactions } = await broker.fetch(topic, offset, {
      partition,
      isolationLevel: 1,
      maxWaitMs: 5000,
    });
    const [batches, aborted] = [splitBatches(records), new AbortedFilter(abortedTransactions ?? [])];
    if (batches.length === 0) throw new Error(`The restored ${topic}-${partition} stalls at offset ${offset}`);
    for (const batch of batches) {
      const header = readHeader(batch, 0);
      offset = header.lastOffset + 1;
      for (const record of aborted.hides(header, { bytes: () => batch }) ? [] : readRecords(batch))
        if (record.offset >= startOffset)
          lines.push(`final ${topic} ${partition} ${record.offset} ${record.value ?? record.headers[0].value}`);
    }
  }
  return lines;
}

/**
 * All that was promised before the backup began binds it. A later record binds it if it lies below the restored end, and
 * a later commit must be there whole or not at all.
 */
function promisesOf(lines: readonly string[], { before, after }: Taken, ends: ReadonlyMap<string, number>): string[] {
  return lines.filter((line, at) => {
    if (at < before) return true;
    const [kind, topic, partition, offset] = line.split(' ');
    if (kind === 'ack') return Number(offset) >= 0 && Number(offset) < ends.get(`${topic}-${partition}`);
    // The switch of tiering notes its deletion only afterwards.
    if (kind === 'deleting') return at < after || topic === 'toggled';
    return ['send', 'key', 'tombstone'].includes(kind) || (kind === 'committing' && at < after);
  });
}

const historyOf = (lines: readonly string[]) => lines.reduce((history, line) => history.add(line), new History());

export class BackupLoop {
  readonly taken: Taken[] = [];
  failureCount = 0;
  readonly #dir: string;
  readonly #url: string;
  readonly #access: string[];
  readonly #minio: Awaited<ReturnType<typeof startMinio>> | undefined;
  #isOver = false;

  constructor(dir: string, minio?: Awaited<ReturnType<typeof startMinio>>) {
    const { 'klamm.remote.url': url = join(dir, 'backups'), ...access } = minio?.settings('backups') ?? {};
    this.#dir = dir;
    this.#url = url;
    this.#access = Object.entries(access).flatMap((entry) => [
      '--override',
      entry.join('=').replace('remote', 'backup'),
    ]);
    this.#minio = minio;
    if (!minio) mkdirSync(url);
  }

  static async open(dir: string, store: (typeof BACKUP_STORES)[number]) {
    return new BackupLoop(dir, store === 'minio' ? await startMinio() : undefined);
  }

  async during({ cluster, load }: Stage, report: (line: string) => void, work: () => Promise<void>) {
    const loop = async () => {
      for (; !this.#isOver; await sleep(PAUSE_MS)) {
        const before = load.catchUp().lines.length;
        const servers = cluster.brokers.flatMap(({ address, port }) => (port > 0 ? address : [])).join();
        if (servers === '') continue;
        const flags = ['--to', this.#url, ...this.#access, '--bootstrap-server', servers, ...PATIENCE, '--json'];
        const { exitCode, stdout, stderr } = await runKlamm('backup', ...flags);
        if (exitCode === 0) this.taken.push({ id: JSON.parse(stdout).id, before, after: load.catchUp().lines.length });
        else this.failureCount++;
        if (exitCode !== 0 && !stderr.includes('KLAMM_')) throw new Error(`A backup has crashed:\n${stderr}`);
        report(exitCode === 0 ? `  backup ${this.taken.at(-1).id}` : `  no backup: ${stderr.trim()}`);
      }
    };
    const working = work().finally(() => {
      this.#isOver = true;
    });
    await Promise.all([working, loop()]);
  }

  async check({ lines }: History): Promise<Violation[]> {
    if (this.taken.length === 0) throw new Error('No backup was finished');
    const violations: Violation[] = [];
    for (const taken of this.taken) {
      for (const { kind, detail } of await this.#checkOne(lines, taken))
        violations.push({ kind, detail: `In backup ${taken.id}: ${detail}` });
    }
    return violations;
  }

  async #checkOne(lines: readonly string[], taken: Taken): Promise<Violation[]> {
    const directory = join(this.#dir, 'restored');
    rmSync(directory, { recursive: true, force: true });
    const flags = ['--from', this.#url, ...this.#access, '--backup', taken.id, '--override', `log.dirs=${directory}`];
    const { partitions } = JSON.parse(await outputOf(runKlamm('restore', ...flags, '--json')));
    const broker = await startKlamm({ directory });
    try {
      const [ends, final] = [new Map<string, number>(), [] as string[]];
      for (const { topic, partition, endOffset } of partitions) {
        ends.set(`${topic}-${partition}`, endOffset);
        for (const line of await readCommitted(broker, topic, partition)) final.push(line);
      }
      // The copies must be exactly the records that lie before the copier's offsets.
      const offsets = await (await new GroupRequests(broker, 'copier').ready()).offsets({ requireStable: true });
      const copied = final.filter((line) => {
        const [, topic, partition, offset] = line.split(' ');
        return topic === 'copies' || (topic === 'plain' && Number(offset) < Number(offsets[`plain-${partition}`]));
      });
      const beyond = Object.entries(offsets).filter(([name, offset]) => !(Number(offset) <= ends.get(name)));
      return [
        ...checkHistory(historyOf([...promisesOf(lines, taken, ends), ...final])).filter(
          ({ kind }) => kind !== 'miscopied',
        ),
        ...checkHistory(historyOf(copied)).filter(({ kind }) => kind === 'miscopied'),
        ...beyond.map(([name, offset]) => ({ kind: 'lost' as const, detail: `The copier is at ${offset} in ${name}` })),
      ];
    } finally {
      await broker.close();
    }
  }

  async close() {
    await this.#minio?.close();
  }
}
