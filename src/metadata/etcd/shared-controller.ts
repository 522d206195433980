import { toNumber } from '../../config/definition.ts';
import { topicValue } from '../../config/precedence.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import type { Logger } from '../../platform/logger.ts';
import type { Machine } from '../../platform/machine.ts';
import { isUnavailable } from '../../platform/stores/metadata-store.ts';
import { sleep } from '../../platform/time/clock.ts';
import { randomUuid, type Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { isActive } from '../brokers.ts';
import { Controller, type Decide, type MetadataLog, type ProducerIdBlock, shuttingDown } from '../controller.ts';
import { Draft, forgetEligible } from '../decisions/draft.ts';
import { MetadataImage } from '../image.ts';
import { readLayers } from '../layers.ts';
import { ResourceType } from '../records.ts';
import { toStored } from '../stored-configs.ts';
import type { EtcdMetadataLog } from './etcd-metadata-log.ts';
import { RegisteredBrokers } from './layout.ts';
import type { Session } from './session.ts';

const RETRY_MS = 100;
/** A client's change is given up after this long if etcd is away, and after six times as long in any case. */
const CHANGE_TIMEOUT_MS = 10_000;
const MAX_TIMEOUTS = 6;
const MAX_LOGGED_ELECTIONS = 20;

interface ChangeAttempt {
  isAbandoned: boolean;
  /** A change that has been `sent` may be stored already, or may be later. */
  stage: 'waiting' | 'sent' | 'stored';
}

export interface SharedParts {
  machine: Machine;
  metadataLog: EtcdMetadataLog;
  session: Session;
  nodeId: number;
  /** The configs in this broker's file. */
  file: ReadonlyMap<string, string>;
}

/**
 * Every broker of a cluster decides for itself: it reads the metadata log to its end, decides, and appends if the
 * metadata log still ends there and the broker still has its session. Otherwise it reads on and decides again.
 */
export class SharedController extends Controller {
  registered = new RegisteredBrokers([]);
  /** This is called after each turn in which the image or the brokers' sessions may have changed. */
  onChange = (): void => {};
  /** This is called if this process can no longer act as its node. */
  onFailure = (_error: unknown): void => {};
  readonly #parts: SharedParts;
  #isStopped = false;
  #isRefreshDue = false;
  #spareBlock: Promise<ProducerIdBlock | undefined> | undefined;

  constructor(parts: SharedParts) {
    super({ image: new MetadataImage(), nodeId: parts.nodeId, logger: parts.machine.logger });
    this.#parts = parts;
  }

  get end(): MetadataLog['end'] {
    return this.#parts.metadataLog.end;
  }

  /** The serving broker that has had its session longest, or -1. */
  get controllerId(): number {
    return this.registered.ids.find((id) => isActive(this.image.brokers.get(id))) ?? -1;
  }

  /** Runs between changes, when the image is just what the metadata log holds. */
  inTurn<T>(work: () => T): Promise<T> {
    return this.enqueue(async () => work());
  }

  change<T>(decide: Decide<T>): Promise<T> {
    const { machine, session } = this.#parts;
    const attempt: ChangeAttempt = { isAbandoned: false, stage: 'waiting' };
    return new Promise((resolve, reject) => {
      const check = (count: number): void => {
        if (attempt.stage === 'stored') return;
        if (session.isInTouch && count < MAX_TIMEOUTS) {
          timer = machine.clock.after(CHANGE_TIMEOUT_MS, () => check(count + 1));
          return;
        }
        attempt.isAbandoned = true;
        const cause = session.isInTouch ? 'The cluster is too busy' : 'etcd does not respond';
        const fate = attempt.stage === 'sent' ? 'may still take effect' : 'was not made';
        reject(new ApiError(ErrorCode.REQUEST_TIMED_OUT, `${cause}, and the change ${fate}. Try again.`));
      };
      let timer = machine.clock.after(CHANGE_TIMEOUT_MS, () => check(1));
      this.enqueue(() => this.#store(decide, attempt))
        .then(resolve, reject)
        .finally(() => timer.cancel());
    });
  }

  /**
   * Makes a change to brokers or leaders. Unless it `timesOut` as `change` does, it waits for as long as etcd is away.
   */
  async decide<T>(decide: (draft: Draft) => T, { timesOut = false } = {}): Promise<T> {
    const onDraft = () => {
      const draft = this.#newDraft();
      const result = decide(draft);
      return { records: draft.records, result: { draft, result } };
    };
    const { draft, result } = await (timesOut
      ? this.change(onDraft)
      : this.enqueue(() => this.#store(onDraft, { isAbandoned: false, stage: 'waiting' })));
    logDraft(this.#parts.machine.logger, draft);
    return result;
  }

  /** Calls etcd only if the decision yields records on the image as it is here. */
  async decideIfNeeded(decide: (draft: Draft) => void): Promise<void> {
    const draft = this.#newDraft();
    decide(draft);
    if (draft.records.length > 0) await this.decide(decide);
  }

  /** A draft goes by what the leases and the configs say at this moment. */
  #newDraft(): Draft {
    const { image, registered } = this;
    return new Draft(image, {
      policyOf: (topic) => {
        const own = image.configs(ResourceType.topic, topic);
        const layers = readLayers(image, this.#parts.nodeId, this.#parts.file);
        return {
          minInsyncReplicas: toNumber(topicValue('min.insync.replicas', own, layers)),
          allowsUnclean: topicValue('unclean.leader.election.enable', own, layers) === true,
          isSynced: topicValue('klamm.write.caching', own, layers) !== true,
        };
      },
      hasSession: (id) => registered.sessions.has(id),
      logEndOf: (id, key) => registered.logEndOf(id, key),
    });
  }

  /** Reads what others have stored, in its turn. If that fails, the next heartbeat asks again. */
  refresh(): Promise<void> {
    if (this.#isRefreshDue) return Promise.resolve();
    this.#isRefreshDue = true;
    const read = async (): Promise<void> => {
      this.#isRefreshDue = false;
      await this.#catchUp();
      this.onChange();
    };
    return this.enqueue(read).catch((error: unknown) => {
      this.#isRefreshDue = false;
      throw error;
    });
  }

  /** Keeps a block in hand, so that new producers need not wait for etcd. */
  reserveProducerIds(): void {
    this.#spareBlock ??= super.takeBlock().catch(() => undefined);
  }

  protected override async takeBlock(): Promise<ProducerIdBlock> {
    const spare = this.#spareBlock;
    this.#spareBlock = undefined;
    const block = (await spare) ?? (await super.takeBlock());
    this.reserveProducerIds();
    return block;
  }

  /** Changes that wait for etcd give up. */
  close(): Promise<void> {
    this.#isStopped = true;
    return this.drain();
  }

  async #store<T>(decide: Decide<T>, attempt: ChangeAttempt): Promise<T> {
    const { machine, metadataLog, session } = this.#parts;
    /** Appends whose response was lost. All of them are for one offset, so at most one is stored. */
    const unsettled = new Map<Uuid, T>();
    while (!this.#isStopped && !attempt.isAbandoned) {
      try {
        const stored = (await this.#catchUp()).find((id) => unsettled.has(id));
        if (stored !== undefined) return unsettled.get(stored) as T;
        if (attempt.isAbandoned) break;
        const { records: decided, result } = decide(this.image);
        if (decided.length === 0) return result;
        const records = [...forgetEligible(this.image, decided), ...decided];
        const id = randomUuid(machine.random);
        unsettled.set(id, result);
        attempt.stage = 'sent';
        if (!(await metadataLog.append(id, toStored(records, this.image), session.guard))) continue;
        attempt.stage = 'stored';
        await this.publish(records);
        return result;
      } catch (error) {
        if (!isUnavailable(error)) throw error instanceof KlammError ? this.notStored(error) : error;
        await sleep(machine.clock, RETRY_MS);
      } finally {
        this.onChange();
      }
    }
    throw shuttingDown();
  }

  /** Reads and applies other brokers' changes, and returns their ids. */
  async #catchUp(): Promise<readonly Uuid[]> {
    const { metadataLog, session, nodeId } = this.#parts;
    try {
      const { records, isSnapshot, changeIds, state } = await metadataLog.read();
      this.registered = new RegisteredBrokers(state);
      await this.publish(records, isSnapshot);
      // The lease has run out, or another broker has taken this one for dead.
      const isLost = session.lease !== undefined && this.registered.sessions.get(nodeId) !== session.value;
      if (isLost && !this.#isStopped) await session.acquire().catch(ignoreUnavailable);
      return changeIds;
    } catch (error) {
      // An image that has missed a change must serve nobody.
      if (!codeOf(error)?.startsWith('KLAMM_ETCD_')) this.onFailure(error);
      throw error;
    }
  }
}

function ignoreUnavailable(error: unknown): void {
  if (!isUnavailable(error)) throw error;
}

function logDraft(logger: Logger, { records, elections }: Draft): void {
  for (const record of records) {
    if (record.type !== 'RegisterBroker') continue;
    const { brokerId, brokerEpoch, fenced, inControlledShutdown, endPoints } = record;
    const serving = inControlledShutdown ? 'is handing its partitions over' : 'is serving';
    const state = !fenced ? serving : endPoints.length > 0 ? 'is fenced' : 'has registered';
    logger.info(`Broker ${brokerId} ${state}.`, { event: 'broker', brokerId, brokerEpoch, fenced });
  }
  const doubtful = elections.filter(({ reason }) => reason === 'unclean' || reason === 'most-complete');
  for (const { name, leader, reason } of doubtful.slice(0, MAX_LOGGED_ELECTIONS)) {
    const cause =
      reason === 'unclean'
        ? 'by an unclean election. Acknowledged records may be lost'
        : 'as the most complete log, since no replica was sure to be in sync';
    logger.warn(`Broker ${leader} leads ${name} ${cause}.`, { event: 'election', partition: name, reason });
  }
  if (elections.length === 0) return;
  const unclean = elections.filter(({ reason }) => reason === 'unclean').length;
  logger.info(`Elected leaders for ${elections.length} partitions.`, { event: 'election', unclean });
}
