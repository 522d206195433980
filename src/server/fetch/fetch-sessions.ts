import type { Machine } from '../../platform/machine.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { FetchRequest } from './fetch-read.ts';
import { FetchSession } from './fetch-session.ts';

const Epoch = { opening: 0, sessionless: -1 } as const;
const MAX_INT32 = 2 ** 31 - 1;
/** Over all sessions. Each takes about 400 bytes. */
const MAX_PARTITIONS = 250_000;
/** A session that has been silent this long gives way to a new one. Kafka's figure. */
const STALE_MS = 120_000;

/** A bounded cache. A consumer that gets no session, or loses its own, goes on with full fetches. */
export class FetchSessions {
  readonly #machine: Machine;
  readonly #slots: number;
  /** The longest unused is first. */
  readonly #byId = new Map<number, FetchSession>();
  #partitionCount = 0;

  constructor(machine: Machine, slots: number) {
    this.#machine = machine;
    this.#slots = slots;
  }

  /** Opens, continues or closes a session, as the request says. Undefined if it is to be served without one. */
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

  /** Random, so that an id from before a restart is unlikely to name another consumer's session. */
  #freeId(): number {
    let id = 1 + this.#machine.random.below(MAX_INT32);
    while (this.#byId.has(id)) id = (id % MAX_INT32) + 1;
    return id;
  }
}
