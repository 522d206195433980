// Takes one backup. It cuts, copies, and writes the manifest last. If a leader changes meanwhile it cuts again, and
// keeps what it has copied as it would keep an earlier backup's.

import { isRejection, isRetriable } from '../../client/cluster.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { backoffMs, sleep, type Timer } from '../../platform/time/clock.ts';
import { RateLimiter } from '../../platform/time/rate-limiter.ts';
import { randomUuid, type Uuid } from '../../platform/uuid.ts';
import { NoteBackup } from '../../protocol/backup-messages.ts';
import { MAX_PAUSE_MS, TAKEOVER_MS } from '../../replication/backup-holds.ts';
import { keyOf, type Manifest, maxAgesOf, numberOf, type PartitionCopy } from '../format/manifest.ts';
import { type BackupStore, ClusterBackups, inLanes } from '../format/store.ts';
import { Copier, type Copying } from './copier.ts';
import { type ClusterState, type Cut, type CutPartition, Cutter, readState, unsettled } from './cut.ts';
import { removeUnwanted } from './prune.ts';
import { ask, type BackupSource } from './source.ts';

const LANES = 3;
const RENEW_MS = 1000;
const FIRST_PAUSE_MS = 100;
const FIRST_RETRY_MS = 20;
const MAX_RETRY_MS = 1000;
/** So many cuts may be lost after they have copied something. */
const MAX_CUTS = 100;
/** The progress is saved this often, and less so once that would be over a twentieth of what is sent. */
const PROGRESS_MS = 1000;
const SENT_BYTES_PER_NOTED_CHUNK = 4096;

export interface BackupOptions {
  readonly bytesPerSecond: number;
  /** How many of the cluster's backups stay, counting this one. */
  readonly keep: number;
  /** It builds on no earlier backup. */
  readonly isFull: boolean;
  onProgress?(doneBytes: number, totalBytes: number): void;
}

export interface BackupReport {
  readonly id: string;
  readonly clusterId: string;
  readonly cutMs: number;
  readonly topicCount: number;
  readonly partitionCount: number;
  readonly sizeBytes: number;
  /** The records that this run has sent. The rest were in the store. */
  readonly sentBytes: number;
  readonly removedIds: readonly string[];
  readonly warnings: readonly string[];
}

function isTransient(error: unknown): boolean {
  const isLost = isRejection(error, 'INVALID_FETCH_SESSION_EPOCH', 'UNKNOWN_TOPIC_ID', 'CONCURRENT_TRANSACTIONS');
  return isLost || codeOf(error) === 'KLAMM_CUT_LOST' || isRetriable(error);
}

/** Rejects unless the backup is whole in the store. `store.signal` interrupts it. */
export function takeBackup(
  machine: Machine,
  source: BackupSource,
  store: BackupStore,
  options: BackupOptions,
): Promise<BackupReport> {
  return new BackupRun(machine, source, store, options).run();
}

class BackupRun {
  readonly #machine: Machine;
  readonly #source: BackupSource;
  readonly #store: BackupStore;
  readonly #options: BackupOptions;
  readonly #cutter: Cutter;
  readonly #warnings: string[] = [];
  #copying: Copying | undefined;
  #copiers: Copier[] = [];
  #sentBytes = 0;
  #doneBytes = 0;
  #totalBytes = 0;
  #saved = { atMs: -Infinity, sentBytes: 0 };
  #saving: Promise<void> | undefined;
  #renewal: Timer | undefined;

  constructor(machine: Machine, source: BackupSource, store: BackupStore, options: BackupOptions) {
    this.#machine = machine;
    this.#source = source;
    this.#store = store;
    this.#options = options;
    this.#cutter = new Cutter(source, randomUuid(machine.random), store.config.url);
  }

  async run(): Promise<BackupReport> {
    const renew = (): void => {
      this.#cutter.renew();
      this.#renewal = this.#machine.clock.after(RENEW_MS, renew);
    };
    renew();
    try {
      return await this.#finish(await this.#retrying((failures) => this.#cutAndCopy(failures)));
    } finally {
      this.#renewal?.cancel();
      await this.#saving;
      await this.#cutter.end();
    }
  }

  /** An attempt that has sent something starts the patience anew. */
  async #retrying<T>(attempt: (failures: number) => Promise<T>): Promise<T> {
    const { clock } = this.#machine;
    let [sinceMs, failures, cuts] = [undefined as number | undefined, 0, 0];
    for (;;) {
      const sentBytes = this.#sentBytes;
      try {
        return await attempt(failures);
      } catch (error) {
        this.#store.signal.throwIfAborted();
        if (!isTransient(error)) throw error;
        if (this.#sentBytes > sentBytes) [sinceMs, failures, cuts] = [undefined, 0, cuts + 1];
        sinceMs ??= clock.monotonicMs();
        const isBusy = isRejection(error, 'CONCURRENT_TRANSACTIONS');
        // Two backups that begin together must not each keep some of the brokers.
        if (isBusy) await this.#cutter.end();
        if (clock.monotonicMs() - sinceMs > (isBusy ? 2 * TAKEOVER_MS : this.#source.patienceMs) || cuts > MAX_CUTS) {
          const cause = (error as Error).message.replace(/^Cannot back up: | \(\w+\)(?=\.$)/g, '');
          throw new KlammError('KLAMM_BACKUP_FAILED', `The backup has failed, and the next goes on from it. ${cause}`);
        }
      }
      const waitMs = backoffMs(FIRST_RETRY_MS, failures++, MAX_RETRY_MS);
      await sleep(clock, waitMs + this.#machine.random.below(waitMs), this.#store.signal);
    }
  }

  async #onAny<T>(request: (brokerId: number) => Promise<T>): Promise<T> {
    const ids = await this.#source.brokerIds();
    if (ids.length === 0) throw unsettled('No broker is alive.');
    return request(ids[this.#machine.random.below(ids.length)] as number);
  }

  #note(cutMs: number, orderIds: Uuid[] = []): Promise<unknown> {
    const { url, endpoint = null, region = null } = this.#store.config;
    return this.#onAny((id) => ask(this.#source, id, NoteBackup, { url, endpoint, region, cutMs, orderIds }));
  }

  async #cutAndCopy(failures: number): Promise<Cut> {
    const before = await this.#onAny((id) => readState(this.#source, id));
    const backups = new ClusterBackups(this.#store, before.clusterId);
    if (!this.#copying) {
      // The cluster learns only of a place that can be written to, and does so before any record lies there.
      await writeRules(backups, before);
      await this.#note(-1);
    }
    const cut = await this.#cutter.take(before, backoffMs(FIRST_PAUSE_MS, failures, MAX_PAUSE_MS));
    const copying = await this.#open(backups);
    [this.#doneBytes, this.#totalBytes] = [0, bytesOf(cut.partitions)];
    // What the cleaner is waiting for comes first, and then the largest, so that the lanes end together.
    const rankOf = ({ topic, topicId }: CutPartition): number =>
      isInternalTopic(topic) ? 0 : cut.state.policies[topicId]?.['cleanup.policy']?.includes('compact') ? 1 : 2;
    const inOrder = cut.partitions.toSorted((a, b) => rankOf(a) - rankOf(b) || b.sizeBytes - a.sizeBytes);
    await inLanes(inOrder, LANES, (lane) => {
      const copier = this.#copiers[lane] ?? new Copier(copying);
      this.#copiers[lane] = copier;
      return (partition) => copier.copy(partition, cut.cutMs);
    });
    if (!(await this.#cutter.isAlone())) throw unsettled('The brokers have lost the cut.');
    return cut;
  }

  /** Finds what there is to build on. Another backup may have run while this one had no holds. */
  async #open(backups: ClusterBackups): Promise<Copying> {
    const { isFull, bytesPerSecond, onProgress } = this.#options;
    const latest = (await backups.listManifests()).at(-1);
    const number = numberOf(latest?.name ?? '0') + 1;
    if (this.#copying?.number === number) return this.#copying;
    const unlessDamaged = (error: unknown): undefined => {
      if (codeOf(error) !== 'KLAMM_BACKUP_DAMAGED') throw error;
      this.#warnings.push(`${(error as Error).message} This backup does not build on it.`);
    };
    const manifest = latest && (await backups.readManifest(latest).catch(unlessDamaged));
    const progress = await backups.readProgress().catch(unlessDamaged);
    const sizes = manifest || progress ? await backups.listChunks() : new Map<string, number>();
    const usable = (copies: readonly PartitionCopy[] = []): Map<string, PartitionCopy> => {
      const whole = copies.filter(({ chunks }) => {
        const fault = chunks.map((chunk) => backups.faultOf(chunk, sizes.get(chunk.name))).find(Boolean);
        if (fault) this.#warnings.push(`${fault.message} Its partition is copied anew.`);
        return !fault;
      });
      return new Map(whole.map((copy) => [keyOf(copy), copy]));
    };
    const resumes = progress?.number === number && (progress.isFull || !isFull);
    const copies = usable(resumes ? progress.partitions : []);
    this.#copiers = [];
    this.#copying = {
      machine: this.#machine,
      source: this.#source,
      backups,
      runId: this.#cutter.runId,
      number,
      limiter: new RateLimiter(this.#machine.clock, 0, bytesPerSecond),
      signal: this.#store.signal,
      previous: usable(isFull ? [] : manifest?.partitions),
      copies,
      noteCopy: (copy, sentBytes) => {
        copies.set(keyOf(copy), copy);
        this.#sentBytes += sentBytes;
        if (sentBytes > 0) this.#saveProgress();
      },
      noteDone: (sizeBytes) => {
        this.#doneBytes += sizeBytes;
        onProgress?.(this.#doneBytes, Math.max(this.#doneBytes, this.#totalBytes));
      },
    };
    this.#saved.atMs = this.#machine.clock.monotonicMs();
    return this.#copying;
  }

  #saveProgress(): void {
    const { backups, number, copies } = this.#copying as Copying;
    const nowMs = this.#machine.clock.monotonicMs();
    if (this.#saving || nowMs - this.#saved.atMs < PROGRESS_MS) return;
    this.#saved.atMs = nowMs;
    const partitions = [...copies.values()].filter(({ chunks }) => chunks.length > 0);
    const count = sumOf(partitions, ({ chunks }) => chunks.length);
    if (this.#sentBytes - this.#saved.sentBytes < count * SENT_BYTES_PER_NOTED_CHUNK) return;
    this.#saved.sentBytes = this.#sentBytes;
    // A store that fails fails the chunks too, and without this object only some work is lost.
    const done = (): void => {
      this.#saving = undefined;
    };
    this.#saving = backups.writeProgress({ number, isFull: this.#options.isFull, partitions }).then(done, done);
  }

  async #finish({ cutMs, state, partitions: all }: Cut): Promise<BackupReport> {
    const { backups, number, copies } = this.#copying as Copying;
    const { clusterId, metadata, policies } = state;
    const partitions = all.map((each) => copies.get(keyOf(each)) as PartitionCopy);
    const id = `${number}-${this.#machine.random.bytes(3).toString('hex')}`;
    await this.#saving;
    // An order may have been given since the cut, for records that had been read by then.
    await backups.addOrders(state.orders, { rewrites: this.#options.isFull });
    const latest = await this.#retrying(() => this.#onAny((each) => readState(this.#source, each)));
    await writeRules(backups, latest);
    const orderIds = [...new Set([...state.orders, ...latest.orders].map((order) => order.id))];
    const manifest: Manifest = { id, clusterId, cutMs, metadata, policies, orderIds, partitions };
    await backups.writeManifest(manifest);

    const sizes = await backups.listChunks();
    const chunks = partitions.flatMap((copy) => copy.chunks);
    const fault = chunks.map((chunk) => backups.faultOf(chunk, sizes.get(chunk.name))).find(Boolean);
    if (fault) {
      await backups.remove([`manifests/${id}`, 'progress']);
      throw new KlammError(
        'KLAMM_BACKUP_FAILED',
        `${fault.message} Something has changed it during the backup. Take another.`,
      );
    }
    const warn = (what: string) => (error: unknown) => {
      if (!(error instanceof KlammError)) throw error;
      this.#warnings.push(`The backup is whole, but ${what}. ${messageOf(error)}`);
    };
    await this.#retrying(() => this.#note(cutMs, orderIds)).catch(warn('the cluster has not heard so'));
    const pruning = { backups, manifest, chunkNames: [...sizes.keys()], keep: this.#options.keep };
    const removedIds = await removeUnwanted(pruning, () => this.#cutter.isAlone()).catch(warn('old objects stay'));
    return {
      id,
      clusterId,
      cutMs,
      topicCount: [...state.image.topics.keys()].filter((name) => !isInternalTopic(name)).length,
      partitionCount: all.filter(({ topic }) => !isInternalTopic(topic)).length,
      sizeBytes: bytesOf(chunks),
      sentBytes: this.#sentBytes,
      removedIds: removedIds ?? [],
      warnings: this.#warnings,
    };
  }
}

/** Writes what a restore from any of the backups must leave out. */
export async function writeRules(
  backups: ClusterBackups,
  { orders, policies }: Pick<ClusterState, 'orders' | 'policies'>,
): Promise<void> {
  await backups.addOrders(orders);
  await backups.noteMaxAges(maxAgesOf(policies), Object.keys(policies));
}
