// What each request does to a transactional id. A rule returns the next record, or the same one if nothing changes,
// and throws an ApiError to reject.
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import {
  BUMPING,
  isCommitted,
  isPrepared,
  NO_PARTITIONS,
  NONE,
  type ProducerIdentity,
  type Transaction,
} from './transaction.ts';

/** This is the last epoch that a producer is given. The epoch above it is kept for the markers that fence it. */
export const LAST_EPOCH = 32_766;

/** What a rule needs besides the record and the request. */
export interface PlanInputs {
  /** The level of the feature `transaction.version`. */
  level: number;
  nowMs: number;
  /** An unused producer id, if the transactional id is new or its epochs have run out. Otherwise -1. */
  spareProducerId: number;
}

function change(from: Transaction, nowMs: number, changes: Partial<Transaction>): Transaction {
  return { ...from, previousProducerId: from.producerId, updatedMs: nowMs, ...changes };
}

function fenced({ producerId, producerEpoch }: ProducerIdentity): ApiError {
  const message = `Epoch ${producerEpoch} of producer ${producerId} is over: its transaction timed out, or another producer has its transactional id.`;
  return new ApiError(ErrorCode.PRODUCER_FENCED, message);
}

function unmapped({ producerId }: ProducerIdentity): ApiError {
  return new ApiError(
    ErrorCode.INVALID_PRODUCER_ID_MAPPING,
    `Producer ${producerId} does not own its transactional id.`,
  );
}

export function stillEnding(): ApiError {
  return new ApiError(ErrorCode.CONCURRENT_TRANSACTIONS, 'The transaction before this one is still ending.');
}

/** Whether the producer's epochs ran out, and it has not heard of its new id. */
function missedNewId(current: Transaction, { producerId, producerEpoch }: ProducerIdentity): boolean {
  return producerId !== current.producerId && producerId === current.previousProducerId && producerEpoch >= LAST_EPOCH;
}

/** Returns the transaction if `producer` may add to it or write in it. */
export function expectOwner(current: Transaction | undefined, producer: ProducerIdentity): Transaction {
  if (current?.producerId !== producer.producerId) throw unmapped(producer);
  if (current.producerEpoch !== producer.producerEpoch || current.producerEpoch > LAST_EPOCH) throw fenced(producer);
  if (isPrepared(current)) throw stillEnding();
  return current;
}

export interface InitRequest {
  timeoutMs: number;
  /** The producer's id and epoch, if it is recovering from an error and not starting. */
  held: ProducerIdentity | undefined;
}

/** An open transaction is aborted, and then the producer has to ask again. */
export function planInit(current: Transaction | undefined, request: InitRequest, inputs: PlanInputs): Transaction {
  const { timeoutMs, held } = request;
  const { nowMs, spareProducerId } = inputs;
  const empty = { state: 'Empty', partitions: NO_PARTITIONS, timeoutMs, startedMs: NONE } as const;
  const first = { producerId: spareProducerId, producerEpoch: 0 };
  if (!current) {
    const ids = { previousProducerId: spareProducerId, nextProducerId: NONE };
    return { ...first, ...empty, updatedMs: nowMs, protocol: 0, ...ids, retryEpoch: NONE };
  }
  if (held && held.producerId !== current.producerId && !missedNewId(current, held)) throw fenced(held);
  if (isPrepared(current)) throw stillEnding();
  const isRetry = held !== undefined && held.producerEpoch !== current.producerEpoch;
  if (isRetry && held.producerEpoch !== current.retryEpoch) throw fenced(held);
  if (current.state === 'Ongoing') return planFence(current, inputs);
  if (isRetry && current.producerEpoch <= LAST_EPOCH) return change(current, nowMs, empty);
  const next = current.producerEpoch >= LAST_EPOCH ? first : { producerEpoch: current.producerEpoch + 1 };
  return change(current, nowMs, { ...empty, ...next, retryEpoch: held?.producerEpoch ?? NONE });
}

export function planAdd(current: Transaction, names: readonly string[], protocol: number, nowMs: number): Transaction {
  const isOpen = current.state === 'Ongoing';
  if (isOpen && names.every((name) => current.partitions.has(name))) return current;
  const partitions = new Set([...current.partitions, ...names]);
  return change(current, nowMs, {
    state: 'Ongoing',
    partitions,
    protocol,
    startedMs: isOpen ? current.startedMs : nowMs,
  });
}

export interface EndRequest extends ProducerIdentity {
  commits: boolean;
  protocol: number;
}

export function planEnd(current: Transaction | undefined, request: EndRequest, inputs: PlanInputs): Transaction {
  const { commits, protocol } = request;
  const bumps = protocol >= BUMPING;
  const hasNewId = current !== undefined && bumps && current.producerEpoch === 0 && missedNewId(current, request);
  if (!current || (current.producerId !== request.producerId && !hasNewId)) throw unmapped(request);
  const { state } = current;
  const isDecided = state !== 'Ongoing' && state !== 'Empty';
  const hasSameEpoch = request.producerEpoch === current.producerEpoch;
  // Where the end of a transaction raises the epoch, a repeated request is one epoch behind.
  const isRepeat =
    isDecided && (bumps ? hasNewId || request.producerEpoch === current.producerEpoch - 1 : hasSameEpoch);
  if (!isRepeat && (!hasSameEpoch || isPrepared(current) || current.producerEpoch > LAST_EPOCH)) throw fenced(request);
  if (isRepeat && commits === isCommitted(current)) {
    if (isPrepared(current)) throw stillEnding();
    return current;
  }
  // A producer that cannot tell whether its first write arrived aborts to be sure.
  const abortsNothing = bumps && !commits && !isRepeat;
  if (state === 'Ongoing' || abortsNothing) return prepare(current, commits, protocol, inputs);
  throw new ApiError(
    ErrorCode.INVALID_TXN_STATE,
    `A transaction in the state ${state} cannot ${commits ? 'commit' : 'abort'}.`,
  );
}

/** Aborts an open transaction behind its producer's back, under an epoch that shuts the producer out. */
export function planFence(current: Transaction, inputs: PlanInputs): Transaction {
  if (inputs.level >= BUMPING) return prepare(current, false, inputs.level, inputs);
  return { ...prepare(current, false, 0, inputs), producerEpoch: current.producerEpoch + 1, retryEpoch: NONE };
}

function prepare(current: Transaction, commits: boolean, protocol: number, inputs: PlanInputs): Transaction {
  const { nowMs, spareProducerId: nextProducerId } = inputs;
  const { producerEpoch } = current;
  return change(current, nowMs, {
    state: commits ? 'PrepareCommit' : 'PrepareAbort',
    protocol,
    startedMs: current.state === 'Ongoing' ? current.startedMs : nowMs,
    ...(protocol >= BUMPING && { producerEpoch: producerEpoch + 1, retryEpoch: producerEpoch, nextProducerId }),
  });
}

/** Completes a prepared transaction, once its markers are written. */
export function planComplete(current: Transaction, nowMs: number): Transaction {
  return change(current, nowMs, {
    state: isCommitted(current) ? 'CompleteCommit' : 'CompleteAbort',
    partitions: NO_PARTITIONS,
    nextProducerId: NONE,
    ...(current.nextProducerId !== NONE && { producerId: current.nextProducerId, producerEpoch: 0 }),
  });
}
