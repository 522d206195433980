// The backups that a broker takes itself, to `klamm.backup.url`. In a cluster the controller's broker takes them, and
// the metadata has the time of the latest, so neither a restart nor another controller changes their pace.

import type { BackupConfig } from '../../config/backup-config.ts';
import { formatBytes } from '../../config/units.ts';
import { type BackupPlace, knownPlaces } from '../../metadata/backup-places.ts';
import type { Call } from '../../network/request-handler.ts';
import { assert, KlammError, messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { backoffMs } from '../../platform/time/clock.ts';
import { Scheduler } from '../../platform/time/scheduler.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../../protocol/api.ts';
import { decode, encode } from '../../protocol/codec.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Fetch } from '../../protocol/messages/fetch.ts';
import { Reader } from '../../protocol/reader.ts';
import { Writer } from '../../protocol/writer.ts';
import * as handlers from '../../server/apis/backup.ts';
import type { BrokerContext, OwnBackups } from '../../server/context.ts';
import { fetchOwn } from '../../server/fetch/own-fetch.ts';
import { MAX_AGE } from '../format/manifest.ts';
import { type BackupStore, withBackupStore } from '../format/store.ts';
import { type BackupSource, FETCH_VERSION, fetchRequestOf, useFetched } from './source.ts';
import { takeBackup, writeRules } from './take.ts';

const LOOK_MS = 1000;
const FIRST_RETRY_MS = 5000;
const MAX_RETRY_MS = 600_000;
const PATIENCE_MS = 60_000;
const OWN_CALL: Call = { version: 0, clientId: null, clientAddress: '', listener: { name: '', host: '', port: 0 } };

/** A broker asks itself without a connection, and the others as it does for replication. */
function brokerSource(broker: BrokerContext): BackupSource {
  const { replicas, machine } = broker;
  const peers = (): NonNullable<typeof replicas.replication>['peers'] => {
    if (replicas.replication) return replicas.replication.peers;
    throw new KlammError('KLAMM_UNREACHABLE', 'The metadata names a leader other than this node.');
  };
  return {
    patienceMs: PATIENCE_MS,
    brokerIds: async () => [replicas.nodeId],
    async call<A extends Api>(brokerId: number, api: A, body: RequestBodyOf<A>): Promise<ResponseBodyOf<A>> {
      if (brokerId !== replicas.nodeId) return peers().call(brokerId, api, 0, body);
      const handler = Object.values(handlers).find((each) => each.api.key === api.key);
      assert(handler, `the broker serves ${api.name}`);
      // The codec fills in the defaults.
      const whole = (layout: Api['request'], message: unknown): never => {
        const writer = new Writer();
        encode(layout, 0, message as never, writer);
        return decode(layout, 0, new Reader(writer.toBuffer())) as never;
      };
      return whole(api.response, await handler.handle(whole(api.request, body), OWN_CALL, broker));
    },
    async fetch(brokerId, read, use) {
      if (brokerId !== replicas.nodeId)
        return useFetched(await peers().call(brokerId, Fetch, FETCH_VERSION, fetchRequestOf(read)), use);
      const partition = replicas.byName.get(read.topic)?.partitions[read.partition];
      if (!partition) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
      await machine.clock.nextTurn();
      try {
        const { records } = await fetchOwn(broker, { ...read, isolation: 'read_uncommitted' });
        // That fetch passes over what has been deleted.
        if (partition.logFor(read.leaderEpoch).logStartOffset > read.offset) return ErrorCode.OFFSET_OUT_OF_RANGE;
        if (records) use(records);
        return ErrorCode.NONE;
      } catch (error) {
        if (error instanceof ApiError) return error.errorCode;
        if (error instanceof KlammError) return ErrorCode.KAFKA_STORAGE_ERROR;
        throw error;
      }
    },
  };
}

export class BackupSchedule implements OwnBackups {
  readonly url: string;
  readonly intervalMs: number;
  failureCount = 0;
  readonly #broker: BrokerContext;
  readonly #config: BackupConfig;
  readonly #scheduler: Scheduler;
  readonly #closing = new AbortController();
  readonly #reaching = new Semaphore(1);
  readonly #startedMs: number;
  #retry = { failures: 0, atMs: -Infinity };
  #rulesRetry = { failures: 0, atMs: -Infinity };
  /** The rules that the store is known to have, and the end of the metadata when they were last looked at. */
  #written = { rules: '', offset: -1 };

  constructor(broker: BrokerContext, config: BackupConfig) {
    this.url = config.store.url;
    this.intervalMs = config.intervalMs;
    this.#broker = broker;
    this.#config = config;
    this.#startedMs = broker.machine.clock.wallMs();
    this.#scheduler = new Scheduler(broker.machine);
  }

  start(): void {
    const lookMs = Math.min(LOOK_MS, this.intervalMs / 4);
    if (this.intervalMs < Infinity) this.#scheduler.repeat(lookMs, lookMs, () => this.#backUpIfDue());
    this.#scheduler.repeat(LOOK_MS, LOOK_MS, () => this.#reachIfDue());
  }

  async close(): Promise<void> {
    this.#closing.abort(new KlammError('KLAMM_CLOSED', 'The broker is stopping.'));
    await this.#scheduler.stop();
    await this.#reaching.run(async () => {});
  }

  isAt({ url, endpoint }: BackupPlace): boolean {
    return url === this.#config.store.url && endpoint === (this.#config.store.endpoint ?? null);
  }

  get #latestCutMs(): number {
    const { controller, clusterId } = this.#broker;
    return (
      knownPlaces(controller.image).find((place) => this.isAt(place) && place.clusterId === clusterId)?.cutMs ?? -1
    );
  }

  get sinceMs(): number {
    return this.#latestCutMs < 0 ? this.#startedMs : this.#latestCutMs;
  }

  get #isInCharge(): boolean {
    const { controller, replicas } = this.#broker;
    return !controller.cluster || controller.cluster.controllerId === replicas.nodeId;
  }

  #withStore<T>(work: (store: BackupStore) => Promise<T>): Promise<T> {
    return withBackupStore(this.#broker.machine, this.#config.store, work, this.#closing.signal);
  }

  async #backUpIfDue(): Promise<void> {
    const { machine } = this.#broker;
    const { clock, logger } = machine;
    const { store, keep, bytesPerSecond, intervalMs } = this.#config;
    // A time in the future comes from a clock that was wrong, and must not put backups off.
    const isDue = this.#latestCutMs < 0 || Math.abs(clock.wallMs() - this.#latestCutMs) >= intervalMs;
    if (!isDue || !this.#isInCharge || clock.monotonicMs() < this.#retry.atMs) return;
    try {
      const options = { keep, bytesPerSecond, isFull: false };
      const report = await this.#withStore((opened) =>
        takeBackup(machine, brokerSource(this.#broker), opened, options),
      );
      const { id, sizeBytes, sentBytes, warnings } = report;
      const message = `Backup ${id} is in ${store.url}: ${formatBytes(sizeBytes)}, of which ${formatBytes(sentBytes)} were new.`;
      logger.info(message, { event: 'backup', backup: id, sizeBytes, sentBytes });
      for (const warning of warnings) logger.warn(warning);
      // If the metadata has not taken the time, the next backup must wait all the same.
      this.#retry = {
        failures: 0,
        atMs: this.#latestCutMs < report.cutMs ? clock.monotonicMs() + intervalMs : -Infinity,
      };
    } catch (error) {
      if (this.#closing.signal.aborted) return;
      this.failureCount++;
      const delayMs = backoffMs(Math.min(FIRST_RETRY_MS, intervalMs), this.#retry.failures, MAX_RETRY_MS);
      this.#retry = { failures: this.#retry.failures + 1, atMs: clock.monotonicMs() + delayMs };
      logger.error(`The backup to ${store.url} has failed, and is tried again in ${delayMs} ms. ${messageOf(error)}`);
    }
  }

  get #rules(): Parameters<typeof writeRules>[1] {
    const { controller, replicas, eraser } = this.#broker;
    const ages = [...controller.image.topics.values()].map(({ name, id }) => [
      id,
      { [MAX_AGE]: String(replicas.configOf(name).maxAgeMs) },
    ]);
    return { orders: [...eraser.orders.byId.values()], policies: Object.fromEntries(ages) };
  }

  reach({ clusterId }: BackupPlace): Promise<void> {
    return this.#reaching.run(() =>
      this.#withStore(async (store) => {
        const [backups, rules] = [await store.expectCluster(clusterId), this.#rules];
        // A restored cluster may be a copy for trials, whose configs must not shorten the original's backups.
        await (clusterId === this.#broker.clusterId ? writeRules(backups, rules) : backups.addOrders(rules.orders));
      }),
    );
  }

  /** An order or a maximum age reaches the store without waiting for the next backup. */
  async #reachIfDue(): Promise<void> {
    const { controller, machine } = this.#broker;
    const { offset } = controller.end;
    if (!this.#isInCharge || offset === this.#written.offset || machine.clock.monotonicMs() < this.#rulesRetry.atMs)
      return;
    const places = knownPlaces(controller.image).filter((place) => this.isAt(place));
    const { orders, policies } = this.#rules;
    const ages = Object.entries(policies).filter(([, own]) => own[MAX_AGE] !== 'Infinity');
    const rules =
      orders.length + ages.length > 0 ? JSON.stringify([orders.map(({ id }) => id), ages, places.length]) : '';
    try {
      if (rules !== this.#written.rules) {
        const outcomes = await Promise.allSettled(places.map((place) => this.reach(place)));
        for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
      }
      [this.#written, this.#rulesRetry] = [
        { rules, offset },
        { failures: 0, atMs: -Infinity },
      ];
    } catch (error) {
      if (this.#closing.signal.aborted) return;
      const { failures } = this.#rulesRetry;
      this.#rulesRetry = {
        failures: failures + 1,
        atMs: machine.clock.monotonicMs() + backoffMs(FIRST_RETRY_MS, failures, MAX_RETRY_MS),
      };
      machine.logger.warn(`The backups have yet to learn of an erasure or a maximum age. ${messageOf(error)}`);
    }
  }
}
