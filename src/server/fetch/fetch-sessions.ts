import type { Machine } from '../../platform/machine.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type {
  FetchRequest,
  FetchResponse,
  FetchResult,
  Replica,
  WantedPartition,
} from '../../protocol/replica-fetch.ts';
import type { Partition } from '../../replication/partition.ts';

const Epoch = { opening: 0, sessionless: -1 } as const;
const MAX_INT32 = 2 ** 31 - 1;
/** This bounds the partitions of all sessions together. Each takes about 400 bytes. */
const MAX_PARTITIONS = 250_000;
/** A session that has been silent this long gives way to a new one, as in Kafka. */
const STALE_MS = 120_000;

/** A bounded cache. A consumer that gets no session, or loses its own, goes on with full fetches. */
export class FetchSessions {
  readonly #machine: Machine;
  readonly #slots: number;
  /** The longest unused session comes first. */
  readonly #byId = new Map<number, FetchSession>();
  #partitionCount = 0;

  constructor(machine: Machine, slots: number) {
    this.#machine = machine;
    this.#slots = slots;
  }

  /**
   * Opens, continues or closes a session, as the request says. Returns undefined if the request is served without one.
   */
  enter(request: FetchRequest, usesIds: boolean): FetchSession | undefined {
    const { sessionId, sessionEpoch } = request;
    if (sessionId === 0 && sessionEpoch === Epoch.sessionless) return undefined;
    const known = this.#byId.get(sessionId);
    if (sessionEpoch === Epoch.opening || sessionEpoch === Epoch.sessionless) {
      if (known) this.#remove(known);
      if (sessionEpoch === Epoch.sessionless) return undefined;
      const opened = new FetchSession(this.#freeId(), usesIds);
      opened.update(request);
      return this.#add(opened) ? opened : undefined;
    }
    if (!known) throw new ApiError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND, `There is no session ${sessionId}.`);
    if (known.epoch !== sessionEpoch) {
      throw new ApiError(ErrorCode.INVALID_FETCH_SESSION_EPOCH, `The next epoch is ${known.epoch}.`);
    }
    if (known.usesIds !== usesIds) {
      throw new ApiError(ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR, 'A session uses topic ids always or never.');
    }
    this.#remove(known);
    known.update(request);
    if (known.size === 0) return undefined;
    if (!this.#add(known))
      throw new ApiError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND, 'The session has outgrown the cache.');
    known.epoch = known.epoch === MAX_INT32 ? 1 : known.epoch + 1;
    return known;
  }

  #add(session: FetchSession): boolean {
    session.usedAtMs = this.#machine.clock.monotonicMs();
    for (const oldest of this.#byId.values()) {
      if (this.#hasRoomFor(session) || session.usedAtMs - oldest.usedAtMs <= STALE_MS) break;
      this.#remove(oldest);
    }
    if (!this.#hasRoomFor(session)) return false;
    this.#byId.set(session.id, session);
    this.#partitionCount += session.size;
    return true;
  }

  #hasRoomFor(session: FetchSession): boolean {
    return this.#byId.size < this.#slots && this.#partitionCount + session.size <= MAX_PARTITIONS;
  }

  #remove(session: FetchSession): void {
    this.#byId.delete(session.id);
    this.#partitionCount -= session.size;
  }

  /** Ids are random, so that an id from before a restart is unlikely to name another consumer's session. */
  #freeId(): number {
    let id = 1 + this.#machine.random.below(MAX_INT32);
    while (this.#byId.has(id)) id = (id % MAX_INT32) + 1;
    return id;
  }
}

interface Entry {
  readonly topic: string;
  readonly topicId: Uuid;
  wanted: WantedPartition;
  /** What the client was last told, if that was no error. */
  told: { highWatermark: number; logStartOffset: number; cleanedOffset: number } | undefined;
  /** This is set once `wanted` has had a response with no error and no records. */
  idle: Partition | undefined;
}

function keyOf(topic: string, topicId: Uuid, partition: number): string {
  return `${topicId}${topic}-${partition}`;
}

/** The partitions that a consumer follows, so that requests and responses need name only those that have changed. */
export class FetchSession {
  readonly id: number;
  readonly usesIds: boolean;
  /** The epoch that the next request must have. */
  epoch = 1;
  usedAtMs = 0;
  /**
   * The entries are in the order of reading. A partition that returns records goes last, so that none starves the
   * others.
   */
  readonly #entries = new Map<string, Entry>();

  constructor(id: number, usesIds: boolean) {
    this.id = id;
    this.usesIds = usesIds;
  }

  get size(): number {
    return this.#entries.size;
  }

  update({ topics, forgottenTopicsData }: FetchRequest): void {
    for (const { topic, topicId, partitions } of topics) {
      for (const wanted of partitions) {
        const key = keyOf(topic, topicId, wanted.partition);
        const known = this.#entries.get(key);
        const told =
          known?.wanted.currentLeaderEpoch === wanted.currentLeaderEpoch || wanted.logStartOffset < 0
            ? known?.told
            : undefined;
        this.#entries.set(key, { topic, topicId, wanted, told, idle: undefined });
      }
    }
    for (const { topic, topicId, partitions } of forgottenTopicsData) {
      for (const partition of partitions) this.#entries.delete(keyOf(topic, topicId, partition));
    }
  }

  /** Separates the partitions that may have changed from those that cannot have. */
  split(replica?: Replica): { topics: FetchRequest['topics']; idle: Partition[] } {
    const topics: FetchRequest['topics'] = [];
    const idle: Partition[] = [];
    for (const entry of this.#entries.values()) {
      const { topic, topicId, wanted } = entry;
      const last = topics.at(-1);
      if (entry.idle && isUnchanged(entry.idle, entry, replica)) idle.push(entry.idle);
      else if (last?.topic === topic && last.topicId === topicId) last.partitions.push(wanted);
      else topics.push({ topic, topicId, partitions: [wanted] });
    }
    return { topics, idle };
  }

  /** Whether a response has a high watermark that the client has not been told. */
  hasNewHighWatermark({ responses = [] }: FetchResponse): boolean {
    return responses.some(({ topic = '', topicId = '', partitions = [] }) =>
      partitions.some(({ partitionIndex = 0, highWatermark }) => {
        return this.#entries.get(keyOf(topic, topicId, partitionIndex))?.told?.highWatermark !== highWatermark;
      }),
    );
  }

  /** Leaves out of a response what the client knows already, and remembers the rest. */
  trim(
    response: FetchResponse,
    find: (topic: string, id: Uuid, index: number) => Partition | undefined,
  ): FetchResponse {
    const responses = (response.responses ?? []).flatMap(({ topic = '', topicId = '', partitions = [] }) => {
      const news = partitions.filter((result) => {
        const index = result.partitionIndex ?? 0;
        return this.#note(keyOf(topic, topicId, index), result, find(topic, topicId, index));
      });
      return news.length > 0 ? [{ topic, topicId, partitions: news }] : [];
    });
    return { ...response, sessionId: this.id, responses };
  }

  /** Returns whether the response is news. */
  #note(key: string, response: FetchResult, partition: Partition | undefined): boolean {
    const entry = this.#entries.get(key);
    if (!entry) return false;
    const { told } = entry;
    const {
      errorCode,
      highWatermark = -1,
      logStartOffset = -1,
      cleanedOffset = -1,
      records,
      divergingEpoch,
    } = response;
    const hasRecords = records instanceof Uint8Array ? records.length > 0 : records != null;
    const isPlain = !errorCode && !divergingEpoch && !hasRecords && response.preferredReadReplica === undefined;
    entry.told = errorCode ? undefined : { highWatermark, logStartOffset, cleanedOffset };
    entry.idle = isPlain ? partition : undefined;
    if (hasRecords && this.#entries.delete(key)) this.#entries.set(key, entry);
    const isTold = told?.highWatermark === highWatermark && told.logStartOffset === logStartOffset;
    return !isPlain || !isTold || told.cleanedOffset !== cleanedOffset;
  }
}

function isUnchanged(partition: Partition, { wanted, told }: Entry, replica: Replica | undefined): boolean {
  const log = partition.stored?.servedLog;
  if (!log || !partition.isLeader || wanted.fetchOffset < log.highWatermark) return false;
  if (wanted.currentLeaderEpoch !== -1 && wanted.currentLeaderEpoch !== partition.image.leaderEpoch) return false;
  if (replica) {
    // A follower joins the ISR by the offsets that it asks for, so every fetch of one that is not in sync is read.
    const follower = partition.leaderState?.isr.follower(replica.replicaId);
    const isLevel =
      follower?.membership === 'in-sync' &&
      follower.logEndOffset === log.logEndOffset &&
      wanted.fetchOffset === log.logEndOffset;
    if (!isLevel || told?.cleanedOffset !== partition.stored?.cleanedEverywhereOffset) return false;
  }
  return (
    told?.highWatermark === log.highWatermark &&
    told.logStartOffset === (replica ? log.deletedOffset : log.logStartOffset)
  );
}
