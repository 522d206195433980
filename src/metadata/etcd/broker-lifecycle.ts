import { KlammError, messageOf } from '../../platform/errors.ts';
import { endOf, isUnavailable } from '../../platform/stores/metadata-store.ts';
import { type Clock, sleep, withTimeout } from '../../platform/time/clock.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { BrokerImage, Endpoint } from '../brokers.ts';
import type { Cluster, IsrProposal } from '../cluster.ts';
import { putWithLogs, register, updateBrokers } from '../decisions/brokers.ts';
import type { Draft } from '../decisions/draft.ts';
import type { LogState } from '../decisions/election.ts';
import { alterIsrs } from '../decisions/partitions.ts';
import type { TopicImage } from '../image.ts';
import { ControllerTasks, FailureDetector, type LifecycleParts, type LocalLogs } from './controller-tasks.ts';
import { Key } from './layout.ts';

const HEARTBEAT_RETRY_MS = 200;
const ALTER_ISR_RETRY_MS = 1000;
/** The metadata log is read at every this many heartbeats, in case the watch has stalled silently. */
const BEATS_PER_READ = 5;
/** Each of a shutdown's two changes may take this long. The broker then stops anyway, and its lease runs out. */
const STOP_TIMEOUT_MS = 10_000;

type Registration = Pick<BrokerImage, 'incarnationId' | 'rack' | 'logDirs' | 'isCordoned'>;
type LogStates = (previousEpoch: number | undefined) => (topic: TopicImage, index: number) => LogState;

/**
 * A broker's life in a cluster: `openSession`, `register`, open the logs and listen, `serve`, and then
 * `controlledShutdown` and `close`.
 */
export class BrokerLifecycle implements Cluster {
  brokerEpoch = -1;
  /** Resolves if this process can no longer be its node, and must stop. */
  readonly failure: Promise<unknown>;
  /** Notes a shutdown on disk before the cluster hears of it, and returns whether that worked. */
  noteStop = async (): Promise<boolean> => true;
  readonly #parts: LifecycleParts;
  readonly #proposals: IsrQueue;
  #fail = (_error: unknown): void => {};
  #controllerTasks: ControllerTasks | undefined;
  #failureDetector: FailureDetector | undefined;
  #heartbeat: ScheduledTask | undefined;
  #work: 'idle' | 'busy' | 'again' = 'idle';
  #hasFailed = false;
  #isStopUnnoted = false;
  #logDirs: Registration['logDirs'] = [];
  #closing: Promise<void> | undefined;

  constructor(parts: LifecycleParts) {
    const { controller, machine, nodeId } = parts;
    this.#parts = parts;
    this.failure = new Promise((resolve) => {
      this.#fail = (error) => {
        [this.#hasFailed, this.#controllerTasks] = [true, undefined];
        resolve(error);
      };
    });
    this.#proposals = new IsrQueue(
      (all) => controller.decide((draft) => alterIsrs(draft, { id: nodeId, epoch: this.brokerEpoch }, all)),
      machine.clock,
    );
    controller.cluster = this;
    controller.onFailure = (error) => this.#fail(error);
    controller.onChange = () => void this.#runTasks();
  }

  get controllerId(): number {
    return this.#parts.controller.controllerId;
  }

  get isInTouch(): boolean {
    return this.#parts.session.isInTouch;
  }

  alterIsr(proposal: IsrProposal): Promise<number> {
    return this.#proposals.add(proposal);
  }

  decide<T>(decide: (draft: Draft) => T): Promise<T> {
    return this.#parts.controller.decide(decide, { timesOut: true });
  }

  suspect(brokerId: number): void {
    // If etcd is away, the lease decides later.
    if (this.#controllerTasks && this.isInTouch) this.#failureDetector?.check(brokerId).catch(() => {});
  }

  /** Takes the node id, and keeps it until `close`. */
  async openSession(): Promise<void> {
    const { session, machine, config } = this.#parts;
    await session.acquire();
    const intervalMs = (): number => {
      if (this.#closing || this.#hasFailed) return Infinity;
      return session.isInTouch ? config.heartbeatMs : HEARTBEAT_RETRY_MS;
    };
    let count = 0;
    this.#heartbeat = new ScheduledTask(machine, { intervalMs }, () => this.#beat(++count));
  }

  /** Waits for etcd as long as a start may. `decide` may run again after its records have been stored. */
  async decideAtStart<T>(decide: (draft: Draft) => T): Promise<T> {
    const { machine, config, store } = this.#parts;
    const deadlineMs = machine.clock.monotonicMs() + config.startTimeoutMs;
    for (;;) {
      try {
        return await this.decide(decide);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.errorCode === ErrorCode.REQUEST_TIMED_OUT && machine.clock.monotonicMs() < deadlineMs) continue;
        throw new KlammError('KLAMM_CANNOT_REGISTER', `The broker cannot register in ${store.name}. ${error.message}`);
      }
    }
  }

  /**
   * Until `serve`, only this broker's own changes move its image on. The new epoch is above `lastEpoch`, which a
   * restored etcd may not know.
   */
  async register(registration: Registration, logStates: LogStates, lastEpoch = -1): Promise<void> {
    const { metadataLog, nodeId: id } = this.#parts;
    this.#logDirs = registration.logDirs;
    this.brokerEpoch = await this.decideAtStart((draft) => {
      const previous = draft.image.brokers.get(id);
      if (previous?.incarnationId === registration.incarnationId) return previous.epoch;
      const epoch = Math.max(metadataLog.end.offset, (previous?.epoch ?? -1) + 1, lastEpoch + 1);
      register(draft, { ...registration, id, epoch }, logStates(previous?.epoch));
      return epoch;
    });
  }

  /** `listener` is the one on which brokers reach each other. */
  async serve(endpoints: readonly Endpoint[], listener: string, logs: LocalLogs): Promise<void> {
    const { controller, store, nodeId } = this.#parts;
    await this.decideAtStart((draft) => {
      const own = draft.image.brokers.get(nodeId);
      if (own?.epoch !== this.brokerEpoch) return;
      putWithLogs(draft, { ...own, endpoints, fenced: false, logDirs: this.#logDirs }, logs.stateOf);
    });
    if (controller.image.brokers.get(nodeId)?.epoch !== this.brokerEpoch) throw this.#superseded();
    this.#controllerTasks = new ControllerTasks(this.#parts, logs);
    this.#failureDetector = new FailureDetector(this.#parts, listener);
    store.watch(Key.state, endOf(Key.state), () => this.#refresh());
    controller.reserveProducerIds();
  }

  /** Moves this broker's partitions to other leaders, while it can still redirect its clients to them. */
  async controlledShutdown(): Promise<void> {
    const wasServing = this.#controllerTasks !== undefined;
    this.#controllerTasks = undefined;
    if (!wasServing || !this.#parts.config.isControlledShutdownEnabled) return;
    this.#isStopUnnoted = !(await withTimeout(
      this.#parts.machine.clock,
      STOP_TIMEOUT_MS,
      this.noteStop(),
      () => false,
    ));
    await this.#changeBeforeStop({ inControlledShutdown: true });
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    const { controller, store, session, machine } = this.#parts;
    this.#controllerTasks = undefined;
    // If the cluster knew of a shutdown that the directory had not noted, the directory would pass for an old copy.
    const fields = { fenced: true, ...(this.#isStopUnnoted && { inControlledShutdown: false }) };
    const hasLeft = this.brokerEpoch >= 0 && (await this.#changeBeforeStop(fields));
    void this.#heartbeat?.stop();
    const drained = controller.close();
    const timer = machine.clock.after(STOP_TIMEOUT_MS, () => store.close());
    if (hasLeft && session.lease) await drained.then(() => store.revoke(session.lease as string)).catch(() => {});
    timer.cancel();
    store.close();
    await drained;
  }

  async #changeBeforeStop(fields: Partial<BrokerImage>): Promise<boolean> {
    const { machine, session, controller } = this.#parts;
    if (this.#hasFailed || !session.isInTouch) return false;
    const changing = controller.decide((draft) => this.#updateSelf(draft, fields)).then(() => true);
    return withTimeout(machine.clock, STOP_TIMEOUT_MS, changing, () => false).catch(() => false);
  }

  #updateSelf(draft: Draft, fields: Partial<BrokerImage>): void {
    const { nodeId } = this.#parts;
    if (draft.image.brokers.get(nodeId)?.epoch === this.brokerEpoch) updateBrokers(draft, [nodeId], fields);
  }

  async #beat(count: number): Promise<void> {
    await this.#parts.session.renew().catch((error: unknown) => this.#fail(error));
    if (this.#closing || this.#hasFailed) return;
    if (count % BEATS_PER_READ === 0 && this.#controllerTasks) this.#refresh();
    else void this.#runTasks();
  }

  #refresh(): void {
    this.#parts.controller.refresh().catch(() => {});
  }

  async #runTasks(): Promise<void> {
    const { controller, nodeId, machine } = this.#parts;
    if (this.#work !== 'idle') {
      this.#work = 'again';
      return;
    }
    do {
      if (!this.#controllerTasks || !this.isInTouch) break;
      if (controller.image.brokers.get(nodeId)?.epoch !== this.brokerEpoch) return this.#fail(this.#superseded());
      this.#work = 'busy';
      try {
        await this.#controllerTasks.run();
      } catch (error) {
        // The next heartbeat tries again. The controller has logged the cause of an ApiError.
        if (!isUnavailable(error) && !(error instanceof ApiError)) machine.logger.error(messageOf(error));
        break;
      }
    } while ((this.#work as string) === 'again');
    this.#work = 'idle';
  }

  #superseded(): KlammError {
    const { nodeId } = this.#parts;
    const message = `While this broker was out of touch, node ${nodeId} was unregistered or another process took its id. Give each broker its own node.id.`;
    return new KlammError('KLAMM_DUPLICATE_NODE', message);
  }
}

/** Sends one change at a time, with all of the ISR proposals that have gathered meanwhile. */
class IsrQueue {
  readonly #store: (proposals: readonly IsrProposal[]) => Promise<number[]>;
  readonly #clock: Clock;
  #waiting: { proposal: IsrProposal; resolve(errorCode: number): void }[] = [];
  #isSending = false;

  constructor(store: (proposals: readonly IsrProposal[]) => Promise<number[]>, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  add(proposal: IsrProposal): Promise<number> {
    return new Promise((resolve) => {
      this.#waiting.push({ proposal, resolve });
      if (!this.#isSending) void this.#send();
    });
  }

  async #send(): Promise<void> {
    this.#isSending = true;
    await this.#clock.nextTurn();
    while (this.#waiting.length > 0) {
      const batch = this.#waiting;
      this.#waiting = [];
      try {
        const errorCodes = await this.#store(batch.map(({ proposal }) => proposal));
        for (const [at, { resolve }] of batch.entries()) resolve(errorCodes[at] as number);
      } catch (error) {
        if (error instanceof ApiError && error.errorCode === ErrorCode.NOT_CONTROLLER) {
          for (const { resolve } of batch) resolve(ErrorCode.NOT_CONTROLLER);
          continue;
        }
        // etcd has rejected the change, perhaps when full. An earlier attempt may have been stored, so it is retried.
        this.#waiting = [...batch, ...this.#waiting];
        await sleep(this.#clock, ALTER_ISR_RETRY_MS);
      }
    }
    this.#isSending = false;
  }
}
