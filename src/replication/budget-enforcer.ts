import type { StorageConfig } from '../config/broker-config.ts';
import { formatBytes } from '../config/units.ts';
import { codeOf, messageOf } from '../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { TrimLogs } from '../protocol/own-messages.ts';
import type { Log } from '../storage/log/log.ts';
import type { LogContext } from '../storage/log/log-context.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import type { SideCopySweeper } from '../storage/manager/side-copy-sweeper.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import { TrimResponder } from './budget-leaders.ts';
import { BudgetRounds, type RoomMakers } from './budget-rounds.ts';
import type { Partition } from './partition.ts';
import type { ReplicaManager } from './replica-manager.ts';

/** A follower finds uploads by listing the store, which costs money. */
const UPLOAD_REST_MS = 100;
const COMPACTION_REST_MS = { done: 100, failed: 10_000 };

interface BudgetParts {
  readonly context: LogContext;
  readonly storage: LogManager;
  readonly replicas: ReplicaManager;
  readonly sideCopies: SideCopySweeper;
  tiers(): RemoteLogManager | undefined;
}

/** Holds each of a broker's log directories to `klamm.log.dir.max.bytes`. Without a budget it does nothing. */
export class BudgetEnforcer implements RoomMakers {
  readonly replicas: ReplicaManager;
  readonly #parts: BudgetParts;
  readonly #responder: TrimResponder;
  /** When each log's work may be hurried again, by the monotonic clock. It is Infinity while that work runs. */
  readonly #uploadsDueAtMs = new WeakMap<Log, number>();
  readonly #compactions = new WeakMap<StoredLog, { dueAtMs: number; hasFailed?: boolean }>();
  #rounds: BudgetRounds[] = [];
  #closing: Promise<unknown> = Promise.resolve();
  #maxBytes = Infinity;
  /** This is set from the start until the close. */
  #config: StorageConfig | undefined;

  constructor(parts: BudgetParts) {
    this.#parts = parts;
    this.replicas = parts.replicas;
    this.#responder = new TrimResponder(parts.replicas, parts.context.clock, (log) => this.hurryUploads(log));
  }

  start(config: StorageConfig): void {
    this.#config = config;
    this.#apply();
  }

  /** A lower budget waits for `updating`, since the logs' new configs may keep more than their old ones. */
  async configure(config: StorageConfig, updating: Promise<void>): Promise<void> {
    this.#config &&= config;
    if (config.maxDirectoryBytes > this.#maxBytes) this.#apply();
    await updating.finally(() => this.#config === config && this.#apply());
  }

  #apply(): void {
    const { context, storage } = this.#parts;
    const maxBytes = this.#config?.maxDirectoryBytes ?? this.#maxBytes;
    if (maxBytes === this.#maxBytes) return;
    this.#maxBytes = maxBytes;
    context.logger.info(`The budget of each log directory (klamm.log.dir.max.bytes) is ${formatBytes(maxBytes)}.`);
    if (maxBytes === Infinity) this.#stopRounds();
    else if (this.#rounds.length > 0) for (const rounds of this.#rounds) rounds.configure(maxBytes);
    else this.#rounds = storage.directories.map((directory) => new BudgetRounds(context, directory, maxBytes, this));
  }

  #stopRounds(): void {
    this.#closing = Promise.all([this.#closing, ...this.#rounds.splice(0).map((rounds) => rounds.close())]);
  }

  async close(): Promise<void> {
    this.#config = undefined;
    this.#stopRounds();
    await this.#closing;
  }

  /** Lets a producer's batch in, for this turn. Throws NotReady while room is being made, or else an ApiError. */
  admit(partition: Partition, sizeBytes: number): void {
    if (this.#maxBytes === Infinity) return;
    this.#responder.expectRoomOnFollowers(partition);
    for (const rounds of this.#rounds) rounds.admit(partition, sizeBytes);
  }

  async respond(request: RequestOf<typeof TrimLogs>): Promise<ResponseOf<typeof TrimLogs>> {
    // A follower that has not heard of a higher budget must not have records deleted for the old one.
    if (request.maxBytes < this.#maxBytes && request.partitions.length > 0) {
      return { errorCode: ErrorCode.INVALID_CONFIG };
    }
    return { partitions: await this.#responder.respond(request) };
  }

  hurryUploads(log: Log): void {
    const { clock } = this.#parts.context;
    const tiers = this.#parts.tiers();
    // A store that fails is retried by its own back-off.
    if (!tiers || tiers.of(log)?.problem || (this.#uploadsDueAtMs.get(log) ?? 0) > clock.monotonicMs()) return;
    this.#uploadsDueAtMs.set(log, Infinity);
    const rest = (): unknown => this.#uploadsDueAtMs.set(log, clock.monotonicMs() + UPLOAD_REST_MS);
    tiers.catchUp(log).then(rest, rest);
  }

  mayCompact(stored: StoredLog): boolean {
    const { hasFailed, dueAtMs = 0 } = this.#compactions.get(stored) ?? {};
    const isFailing = stored.cleaningFailure || (hasFailed && dueAtMs > this.#parts.context.clock.monotonicMs());
    return this.#config?.cleaner.enabled === true && !isFailing && !stored.log?.config.isDeletionHeld;
  }

  hurryCompaction(stored: StoredLog): void {
    const { storage, context } = this.#parts;
    if (!stored.idleLog || (this.#compactions.get(stored)?.dueAtMs ?? 0) > context.clock.monotonicMs()) return;
    this.#compactions.set(stored, { dueAtMs: Infinity });
    const rest = (hasFailed: boolean): void => {
      const dueAtMs = context.clock.monotonicMs() + COMPACTION_REST_MS[hasFailed ? 'failed' : 'done'];
      this.#compactions.set(stored, { dueAtMs, hasFailed });
    };
    storage.compact(stored).then(
      () => rest(false),
      (error: unknown) => {
        const hasFailed = codeOf(error) !== 'KLAMM_COMPACTION_INTERRUPTED';
        if (hasFailed) stored.log?.warn(`It could not be compacted to make room: ${messageOf(error)}`);
        rest(hasFailed);
      },
    );
  }

  sweepSideCopies(): Promise<void> {
    return this.#parts.sideCopies.sweepNow();
  }
}
