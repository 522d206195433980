// Looks at every disk, every log's start and the store ten times a second, and holds them to their deadlines.
import type { Unreached } from '../../../../src/client/erasure.ts';
import { splitBatches } from '../../../support/wire-batches.ts';
import type { Broker, Cluster } from '../cluster.ts';
import type { PartitionModel, Sent } from '../model.ts';
import { filesIn, LOG_DIR } from '../replicas.ts';
import { MAX_CLOCK_SKEW_MS } from '../scenario.ts';
import { BYTES_WITHIN_MS, START_WITHIN_MS } from './ages.ts';
import type { Order } from './erasures.ts';
import { BUDGET } from './features.ts';
import {
  hindranceOfDisk,
  hindranceOfReplica,
  hindranceOfStore,
  holdsDeletion,
  leaderOf,
  logAt,
  partitionAt,
} from './hindrances.ts';
import { type Find, isInSoundBatch, Search, usedBytesOf } from './search.ts';

export const LOOK_EVERY_MS = 100;
/** Work that a fault has held up is done this long after its end. That covers a timeout and the longest back-off. */
const CATCH_UP_MS = 4000;
const STORE = 'the store';
const BUDGET_TOLERANCE = 1.05;
/** Trimming begins at 98% less the largest batch, and a look can miss the peak by another. */
const NEARLY_FULL = 0.8;

/** A record's bytes, for as long as they have been on one disk, or in the store, without a break. */
interface Copy {
  sinceMs: number;
  seenAtMs: number;
  /** When it was last seen in a segment of the log. */
  liveAtMs?: number;
  /** In a compacted topic, a record waits for its commit. */
  undecidedAtMs: number;
}

export class Watch {
  readonly #cluster: Cluster;
  readonly #models: PartitionModel[];
  readonly #search: Search;
  readonly #copies = new Map<string, Map<Sent, Copy>>();
  /** By place and partition, when a fault was last in the way, and which. */
  readonly #hindered = new Map<string, { wallMs: number; cause: string }>();
  readonly #readSegments = new WeakSet<Buffer>();
  /** The high watermarks of each leader's term, in order. */
  readonly #terms = new WeakMap<object, { wallMs: number; highWatermark: number }[]>();
  /** Each log's start, and until when a record below it has been there and young, and so has held the start back. */
  readonly #fronts = new Map<PartitionModel, { offset: number; sinceMs: number }>();
  /** These processes have held deletion, and so could not erase before they took their roles. */
  readonly #haveHeld = new WeakSet<object>();
  #nowMs = 0;
  /** Something has a deadline that is yet to come. */
  isWaiting = false;

  constructor(cluster: Cluster, models: PartitionModel[]) {
    this.#cluster = cluster;
    this.#models = models;
    this.#search = new Search(models);
    cluster.beforeEnd = () => this.#noteStarts();
    // An age may be set and lifted between two looks.
    cluster.beforeConfigChange = () => {
      for (const { ages } of models) ages?.look();
    };
    if (cluster.scenario.brokerConfigs[BUDGET]) cluster.beforeRemoval = (broker) => this.#checkBudget(broker);
  }

  look() {
    const cluster = this.#cluster;
    this.#nowMs = cluster.world.clock.wallMs();
    this.isWaiting = false;
    this.#noteStarts();
    for (const broker of cluster.brokers) {
      cluster.beforeRemoval?.(broker);
      for (const model of this.#models) {
        this.#noteHindrance(`${broker.host} ${model.name}`, hindranceOfReplica(cluster, broker, model));
        this.#readRewritten(broker, model);
        for (const order of model.orders) order.look(broker, this.#nowMs);
      }
      this.#noteHindrance(broker.host, hindranceOfDisk(cluster, broker));
      if (holdsDeletion(broker)) this.#haveHeld.add(broker.process);
      this.#checkDisk(broker);
    }
    for (const model of this.#models) {
      if (model.isTiered) this.#noteHindrance(`${STORE} ${model.name}`, hindranceOfStore(cluster, model));
    }
    this.#checkStore();
    for (const model of this.#models) {
      const leader = leaderOf(cluster, model);
      if (leader && !model.isLossy) this.#checkStart(leader, model);
    }
  }

  #noteHindrance(place: string, cause: string | undefined) {
    if (cause) this.#hindered.set(place, { wallMs: this.#cluster.world.clock.wallMs(), cause });
  }

  /** Whether the deadline has passed, and no fault explains that. */
  #isOverdue(deadlineMs: number, ...places: string[]): boolean {
    this.isWaiting ||= deadlineMs < Infinity;
    return (
      this.#nowMs > deadlineMs &&
      places.every((each) => !(this.#nowMs <= this.#hindered.get(each)?.wallMs + CATCH_UP_MS))
    );
  }

  /** A record that goes early is gone long before a client comes by. A damaged follower may lack any. */
  #noteStarts() {
    for (const model of this.#models) {
      model.ages?.look();
      for (const broker of this.#cluster.brokers) {
        const log = logAt(broker, model);
        const isSound = !broker.excuses.has('damage') || partitionAt(broker, model)?.leaderState?.knowsEnd;
        // A follower that has truncated, or skips the remote part, learns of that part again before it serves.
        const lacksRemotePart = !log?.remote || log.localLogStartOffset === log.logEndOffset;
        const isSkipping = model.isTiered && !partitionAt(broker, model)?.isLeader && lacksRemotePart;
        if (log && isSound && !isSkipping) model.noteStart(log.logStartOffset, `the log on ${broker.host}`);
      }
    }
  }

  /** The same goes for the gaps in closed segments. Each is read once it is committed, and again when it has changed. */
  #readRewritten(broker: Broker, model: PartitionModel) {
    const log = logAt(broker, model);
    if (!log || !broker.process.running || broker.excuses.has('damage') || model.isLossy) return;
    const disk = broker.disk.view();
    const paths = filesIn(disk, `${LOG_DIR}/${model.name}`, /^\d+\.(log|log\.swap|unflushed\.deleted)$/);
    if (!paths.every((path) => path.endsWith('.log'))) return;
    const baseOffsets = paths.map((path) => Number(path.slice(-24, -4)));
    for (const [at, path] of paths.entries()) {
      const [bytes, endOffset] = [disk.bytesOf(path), baseOffsets[at + 1]];
      if (!(endOffset <= log.highWatermark) || this.#readSegments.has(bytes)) continue;
      this.#readSegments.add(bytes);
      model.read(
        splitBatches(bytes),
        Math.max(baseOffsets[at], log.logStartOffset),
        `${path} on ${broker.host}`,
        endOffset,
      );
    }
  }

  #checkBudget(broker: Broker) {
    const { scenario, world } = this.#cluster;
    const share = usedBytesOf(broker) / Number(scenario.brokerConfigs[BUDGET]);
    if (share > BUDGET_TOLERANCE) {
      broker.disk.walk((path, bytes) => bytes && world.note('STATE', `${path} has ${bytes.length} bytes`));
      world.fail(`Broker ${broker.id} holds ${(100 * share).toFixed(1)}% of its budget`);
    }
    for (const model of share > NEARLY_FULL ? this.#models : []) {
      if (partitionAt(broker, model)?.stored) model.nearlyFullAtMs.push(world.clock.wallMs());
    }
  }

  #copyOf(place: string, { model, record }: Find): Copy {
    const copies = this.#copies.get(place) ?? new Map<Sent, Copy>();
    this.#copies.set(place, copies);
    let copy = copies.get(record);
    if (!(copy?.seenAtMs >= this.#nowMs - 1.5 * LOOK_EVERY_MS)) {
      copy = { sinceMs: this.#nowMs, seenAtMs: 0, undecidedAtMs: -Infinity };
      copies.set(record, copy);
      // Until it is acknowledged, or where it can be lost after that, a record can arrive again.
      if (place !== STORE && (!record.isAcknowledged || model.isLossy)) record.arrivedByMs = this.#nowMs;
    }
    copy.seenAtMs = this.#nowMs;
    record.seenAtMs = { ...record.seenAtMs, [place === STORE ? 'store' : place]: this.#nowMs };
    return copy;
  }

  #checkDisk(broker: Broker) {
    for (const find of this.#search.onDisk(broker)) {
      const { model, record, path } = find;
      const copy = this.#copyOf(broker.host, find);
      const [partition, log, { process }] = [partitionAt(broker, model), logAt(broker, model), broker];
      const isInLog = path.startsWith(`${LOG_DIR}/${model.name}/0`);
      const isLive = isInLog && path.endsWith('.log');
      if (isLive) copy.liveAtMs = this.#nowMs;
      const decidedOffset = record.transaction ? log?.lastStableOffset : log?.highWatermark;
      if (model.compacts && isLive && !(record.offset < decidedOffset)) copy.undecidedAtMs = this.#nowMs;
      const places = [isInLog ? `${broker.host} ${model.name}` : broker.host];
      // docs/retention.md: the rewrite of an object passes through a scratch file, which is as late as the object is.
      if (path.startsWith(`${LOG_DIR}/${model.name}/rewrite-`)) places.push(`${STORE} ${model.name}`);
      const where = () => `record ${record.id} at ${record.offset} is in ${path} on ${broker.host}`;
      const expiryMs = process ? (model.ages?.expiryAt(broker, record) ?? Infinity) : Infinity;
      const deadlineMs = Math.max(expiryMs + BYTES_WITHIN_MS, copy.undecidedAtMs + CATCH_UP_MS);
      if (this.#isOverdue(deadlineMs, ...places) && (isInLog || !this.#goesByFileTime(broker, find)))
        model.fail(`${where()}, ${this.#nowMs - expiryMs} ms past the maximum age`);
      for (const order of model.orders) {
        if (!order.mustTake(record)) continue;
        // An old copy of a directory, or a response that was long under way, can bring a record back for a moment.
        if (this.#isOverdue(order.completeAtMs, places[0])) model.fail(`${where()}, though ${order.id} has erased it`);
        const hasReturned = process?.startedAtMs > Math.max(order.storedAtMs, copy.sinceMs);
        if (!hasReturned || !isLive || !partition?.isLeader) continue;
        const couldNot =
          broker.excuses.size > 0 ||
          this.#haveHeld.has(process) ||
          (model.compacts && (model.isTiered || !order.namesKeyOf(record)));
        if (!couldNot) model.fail(`${where()}, which leads before it has carried out ${order.id}`);
      }
    }
  }

  /** docs/retention.md: in a side copy, bytes that are no sound batch may be as young as their file. */
  #goesByFileTime(broker: Broker, find: Find): boolean {
    const arrivedByMs = broker.disk.view().stat(find.path).modifiedMs;
    const expiryMs = find.model.ages.expiryAt(broker, { ...find.record, timestamp: -1, arrivedByMs });
    return this.#nowMs <= expiryMs + BYTES_WITHIN_MS && !isInSoundBatch(broker, find);
  }

  #checkStore() {
    const cluster = this.#cluster;
    for (const find of this.#search.inStore(cluster)) {
      const { model, record, path } = find;
      this.#copyOf(STORE, find).liveAtMs = this.#nowMs;
      const [leader, place] = [leaderOf(cluster, model), `${STORE} ${model.name}`];
      const where = () => `record ${record.id} at ${record.offset} is in the object ${path}`;
      const expiryMs = leader ? (model.ages?.expiryAt(leader, record) ?? Infinity) : Infinity;
      if (this.#isOverdue(expiryMs + BYTES_WITHIN_MS, place))
        model.fail(`${where()}, ${this.#nowMs - expiryMs} ms past the maximum age`);
      const order = model.orders.find((each) => each.mustTake(record) && this.#isOverdue(each.completeAtMs, place));
      if (order) model.fail(`${where()}, though ${order.id} has erased it`);
    }
  }

  /** The start must pass the first record that is left, by the maximum age and by the bound of `compact,delete`. */
  #checkStart(leader: Broker, model: PartitionModel) {
    const [log, { leaderState }] = [logAt(leader, model), partitionAt(leader, model)];
    if (!log) return;
    const { logStartOffset, highWatermark } = log;
    const term = this.#terms.get(leaderState) ?? [];
    this.#terms.set(leaderState, term);
    if (highWatermark !== term.at(-1)?.highWatermark) term.push({ wallMs: this.#nowMs, highWatermark });
    const places = [`${leader.host} ${model.name}`, `${STORE} ${model.name}`];
    const front = this.#fronts.get(model) ?? { offset: 0, sinceMs: -Infinity };
    this.#fronts.set(model, front);
    for (; front.offset < logStartOffset; front.offset++) {
      const record = model.recordAt(front.offset);
      const heldUntilMs = record ? (model.ages?.expiryAt(leader, record) ?? Infinity) : -Infinity;
      front.sinceMs = Math.max(
        front.sinceMs,
        Math.min(this.#nowMs, model.isKnown(front.offset) ? heldUntilMs : Infinity),
      );
    }
    let expiryMs = front.sinceMs;
    for (let offset = logStartOffset; offset < highWatermark && model.isKnown(offset); offset++) {
      const record = model.recordAt(offset);
      if (!record) continue;
      const committedAtMs = term.find((each) => each.highWatermark > offset).wallMs;
      // docs/retention.md: such a record's arrival is known only with its segment's.
      const slackMs = record.isAmidTimed ? BYTES_WITHIN_MS / 2 : 0;
      expiryMs = Math.max(expiryMs, (model.ages?.expiryAt(leader, record) ?? Infinity) + slackMs, committedAtMs);
      const isIn = (place: string) => this.#copies.get(place)?.get(record)?.liveAtMs === this.#nowMs;
      if (model.hasGap(offset) || !isIn(offset < log.localLogStartOffset ? STORE : leader.host)) continue;
      const where = `it starts at ${logStartOffset} on ${leader.host}, and record ${record.id} at ${offset}`;
      if (this.#isOverdue(expiryMs + START_WITHIN_MS, ...places))
        model.fail(`${where} is ${this.#nowMs - expiryMs} ms past the maximum age`);
      const boundMs = (record.arrivedByMs ?? committedAtMs) + model.longestKeptMs + 2 * MAX_CLOCK_SKEW_MS;
      // docs/tiering.md: a segment that waits for its upload stays, even past retention.ms.
      const upload = this.#copies.get(STORE)?.get(record);
      const freeAtMs = Math.max(committedAtMs, model.isTiered ? (upload?.sinceMs ?? Infinity) : 0);
      // docs/storage.md: a segment stays while its last records cannot be committed.
      const isStalled =
        offset >= log.localLogStartOffset &&
        log.segments.spanOf(log.segments.at(offset)).endOffset > highWatermark &&
        !partitionAt(leader, model).hasEnoughReplicas(log);
      this.#noteHindrance(`the ISR ${model.name}`, isStalled ? 'it is too small' : undefined);
      if (this.#isOverdue(Math.max(boundMs, freeAtMs + CATCH_UP_MS), ...places, `the ISR ${model.name}`))
        model.fail(`${where} is older than segment.ms, retention.ms and a check`);
      return;
    }
  }

  /**
   * docs/retention.md: a leader that cannot rewrite hides what an erasure names, and while deletion is held what has
   * expired, though that can show an old value.
   */
  mayHaveHidden(model: PartitionModel, sinceMs: number): boolean {
    const leader = leaderOf(this.#cluster, model);
    const hindrance = this.#hindered.get(`${leader?.host} ${model.name}`);
    return model.mayBePurged && (!leader || hindrance?.wallMs + CATCH_UP_MS >= sinceMs);
  }

  /** A receipt must name every place that still has any of the order's records. */
  checkReceipt(order: Order, models: PartitionModel[], unreached: Unreached[], askedAtMs: number) {
    const cluster = this.#cluster;
    const isOwed = ({ model, record }: Find) => models.includes(model) && order.mustTake(record);
    const gapsOf = (model: PartitionModel) =>
      unreached.filter(
        ({ topic, partition }) => topic === null || (topic === model.topic && partition === model.index),
      );
    const fail = ({ model, record, path }: Find, place: string) =>
      model.fail(`record ${record.id} at ${record.offset} is in ${path} ${place}, after the receipt of ${order.id}`);
    for (const broker of cluster.brokers) {
      // Nobody can tell that a broker's disk has been replaced since it last responded.
      if (broker.putBackAtMs >= askedAtMs) continue;
      for (const find of this.#search.onDisk(broker).filter(isOwed)) {
        const gaps = gapsOf(find.model);
        // A follower can be sent a record by a place that the receipt names.
        const copy = this.#copies.get(broker.host)?.get(find.record);
        const isFetched = gaps.length > 0 && (copy?.seenAtMs !== this.#nowMs || copy.sinceMs >= order.givenAtMs);
        const isNamed = (gap: Unreached) =>
          gap.broker === broker.id && (gaps.includes(gap) || gap.cause === 'broker-down');
        if (!isFetched && !unreached.some(isNamed)) fail(find, `on ${broker.host}`);
      }
    }
    for (const find of this.#search.inStore(cluster).filter(isOwed)) {
      if (gapsOf(find.model).length === 0) fail(find, 'in the store');
    }
  }
}
