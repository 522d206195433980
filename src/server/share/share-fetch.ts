// The way of a share fetch: its acknowledgements are applied, and then it reads its session's partitions as a consumer's
// fetch would, from each one's first available offset, and locks records of what it finds. If there are none it waits,
// and reads again. The response goes out once the acknowledgements and the deliveries are stored, as a rule by one write.

import type { Call, DelayedResponse } from '../../network/request-handler.ts';
import type { FileSlice, MemorySlice } from '../../platform/disk/file-slice.ts';
import { messageOf } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import { sleep } from '../../platform/time/clock.ts';
import { inTurns, type Pausable } from '../../platform/time/turns.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Fetch } from '../../protocol/messages/fetch.ts';
import type { ShareFetch } from '../../protocol/messages/share-fetch.ts';
import type { FetchRequest, FetchResult, WantedPartition } from '../../protocol/replica-fetch.ts';
import { AbortedFilter } from '../../record/aborted-filter.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { Attribute, isLegacy } from '../../record/header.ts';
import type { Waiter, Waiters } from '../../replication/delayed-operations.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext, HandlerResult } from '../context.ts';
import { FetchRead } from '../fetch/fetch-read.ts';
import { earliestOffsetOf } from '../offset-lookup.ts';
import { applyAcknowledgements, ledPartition, type Rejection, Results, senderOf } from './acknowledge.ts';
import { type PartitionId, SessionEpoch, type ShareSession, type ShareSessions } from './sessions.ts';
import type { SharePartition } from './share-partition.ts';
import { type AcquiredRange, type DeliveryWindow, type LogBatch, sizeOf } from './window.ts';

type Request = RequestOf<typeof ShareFetch>;
type Response = ResponseOf<typeof ShareFetch>;
type Entry = NonNullable<NonNullable<Response['responses']>[number]['partitions']>[number];
type Records = Buffer | FileSlice | MemorySlice;

const RECORD_LIMIT_MODE = 1;
/** A read takes about twice what its records should need, so that a small fetch does not bring in megabytes. */
const MIN_READ_BYTES = 1024 * 1024;
/** A fetch whose time is up waits this much longer for a load, the disk or the remote store. */
const GRACE_MS = 1000;
/** A fetch that finds only markers and aborted records lets other clients have a turn after this many reads. */
const MAX_READS_PER_TURN = 8;
/** Each partition with records keeps a file open until the response is sent. */
const MAX_DELIVERING_PARTITIONS = 256;
const MAX_REJECTION_WAIT_MS = 5000;
const NO_RECORDS = Buffer.alloc(0);
const headerWindow = Buffer.allocUnsafeSlow(1024);

/** The response must be encoded while its files are pinned, so it is handed over, and not returned. */
export async function shareFetch(
  request: Request,
  call: Call,
  broker: BrokerContext,
  sessions: ShareSessions,
  delayed: DelayedResponse<HandlerResult<Response>>,
): Promise<void> {
  const session = await enter(request, call, broker, sessions);
  const results = new Results<Entry>(broker);
  const acknowledged =
    hasAcknowledgements(request) &&
    applyAcknowledgements(
      request,
      call,
      session,
      (id, { errorCode, errorMessage } = { errorCode: 0, errorMessage: '' }) =>
        results.set(
          id,
          errorCode ? { acknowledgeErrorCode: errorCode, acknowledgeErrorMessage: errorMessage } : {},
          errorCode,
        ),
    );
  if (request.shareSessionEpoch === SessionEpoch.closing) sessions.end(session);
  const acquisition = new Acquisition(request, call, session, sessions, results);
  delayed.onAbandoned = () => acquisition.abandon();
  try {
    await Promise.all([acknowledged, acquisition.run()]);
    const acquisitionLockTimeoutMs = broker.groups.settingsOf(session.group.id).lockMs;
    delayed.onResponse({ acquisitionLockTimeoutMs, ...results.finish(call) });
  } finally {
    acquisition.unpin();
  }
}

function hasAcknowledgements({ topics }: Request): boolean {
  return topics.some(({ partitions }) =>
    partitions.some(({ acknowledgementBatches }) => acknowledgementBatches.length > 0),
  );
}

async function enter(
  request: Request,
  call: Call,
  broker: BrokerContext,
  sessions: ShareSessions,
): Promise<ShareSession> {
  const { groupId, memberId } = senderOf(request, call);
  const { shareSessionEpoch: epoch, maxBytes, minBytes, maxRecords, maxWaitMs } = request;
  const invalid = (message: string): ApiError => new ApiError(ErrorCode.INVALID_REQUEST, message);
  if (request.isRenewAck && (maxBytes || minBytes || maxRecords || maxWaitMs))
    throw invalid('A fetch that renews locks must have 0 for MaxBytes, MinBytes, MaxRecords and MaxWaitMs.');
  const isOpening = epoch === SessionEpoch.opening;
  if (isOpening && hasAcknowledgements(request))
    throw invalid('The fetch that opens a share session can acknowledge nothing.');
  try {
    const session = isOpening ? sessions.open(groupId, memberId, call) : sessions.resume(groupId, memberId, epoch);
    sessions.update(
      session,
      request.topics.flatMap(({ topicId, partitions }) =>
        partitions.map(({ partitionIndex: index }) => ({ topicId, index })),
      ),
      request.forgottenTopicsData.flatMap(({ topicId, partitions }) => partitions.map((index) => ({ topicId, index }))),
    );
    return session;
  } catch (error) {
    // The client would ask again at once.
    if (error instanceof ApiError && error.errorCode === ErrorCode.SHARE_SESSION_LIMIT_REACHED)
      await sleep(broker.machine.clock, Math.max(0, Math.min(maxWaitMs, MAX_REJECTION_WAIT_MS)));
    throw error;
  }
}

/** A partition of the fetch that has had no error. */
interface Source {
  readonly id: PartitionId;
  readonly share: SharePartition;
  /** The read path remembers by this object how far it has found only hidden records. */
  wanted?: WantedPartition;
  isCold?: boolean;
}

interface Found {
  readonly source: Source;
  readonly window: DeliveryWindow;
  readonly offset: number;
  readonly records: Records;
  readonly aborted: FetchResult['abortedTransactions'];
}

const bytesIn = (records: Records): number => ('sizeBytes' in records ? records.sizeBytes : records.length);

/** One fetch's search for records. */
class Acquisition implements Waiter {
  readonly #request: Request;
  readonly #call: Call;
  readonly #broker: BrokerContext;
  readonly #session: ShareSession;
  readonly #sessions: ShareSessions;
  readonly #results: Results<Entry>;
  readonly #sources = new Set<Source>();
  readonly #coldFailures = new Map<Partition, unknown>();
  readonly #deliveries: { source: Source; records: Records; acquiredRecords: AcquiredRange[] }[] = [];
  #leftRecords: number;
  #leftBytes: number;
  #isDue: boolean;
  /** The client should hear at once of what has happened, or is gone. */
  #isOver = false;
  /** The latest attempt has left a partition waiting for something other than new records. */
  #isBusy = false;
  /** The latest attempt has read something that no wait can add to. */
  #hasFinalRead = false;
  #resume = (): void => {};
  readonly wake = (): void => this.#resume();

  constructor(request: Request, call: Call, session: ShareSession, sessions: ShareSessions, results: Results<Entry>) {
    this.#request = request;
    this.#call = call;
    this.#broker = session.group.broker;
    this.#session = session;
    this.#sessions = sessions;
    this.#results = results;
    this.#leftRecords = request.maxRecords;
    this.#leftBytes = Math.min(request.maxBytes, this.#broker.config.fetchMaxBytes);
    this.#isDue = request.maxWaitMs <= 0;
  }

  /** Resolves once the results are complete, and what they deliver is stored. */
  async run(): Promise<void> {
    // The fetches that the request's acknowledgements have woken go first, or a few fast members would get everything.
    await undefined;
    if (!this.#session.isOpen) return;
    const opening = inTurns(this.#broker.machine.clock, this.#openSources());
    if (opening) await opening;
    if (!this.#session.isOpen) return;
    if (this.#leftRecords <= 0 || this.#leftBytes <= 0) return;
    if (!this.#attempt()) await this.#wait();
    await Promise.all(
      this.#deliveries.map(async ({ source: { id, share }, records, acquiredRecords }) => {
        try {
          await share.saved;
          if (share.failure) throw share.failure;
          this.#results.set(id, { records, acquiredRecords });
          share.partition.traffic.bytesOut += bytesIn(records);
        } catch (error) {
          this.#reject(id, error);
        }
      }),
    );
  }

  abandon(): void {
    this.#isOver = true;
    this.wake();
  }

  unpin(): void {
    for (const { records } of this.#deliveries) if ('file' in records) records.file.unpin();
  }

  /** Each fetch begins with another partition, so that a busy one cannot starve the others. */
  *#openSources(): Pausable<void> {
    const { partitions, epoch } = this.#session;
    const ids = [...partitions.values()];
    const turn = (epoch - 1) % ids.length;
    for (const id of [...ids.slice(turn), ...ids.slice(0, turn)]) {
      yield;
      if (!this.#session.isOpen) return;
      try {
        const share = this.#sessions.shareOf(this.#session, ledPartition(this.#broker, this.#call, id));
        this.#sources.add({ id, share });
      } catch (error) {
        this.#reject(id, error);
      }
    }
  }

  async #wait(): Promise<void> {
    const { machine, tiers } = this.#broker;
    const watched: Waiters[] = [...this.#sources].flatMap(({ share }) => [share.waiters, share.partition.waiters]);
    let timer = machine.clock.after(Math.max(0, this.#request.maxWaitMs), () => {
      this.#isDue = true;
      timer = machine.clock.after(GRACE_MS, () => this.abandon());
      this.wake();
    });
    for (const waiters of watched) waiters.add(this);
    this.#session.wake = this.wake;
    try {
      do {
        await new Promise<void>((resolve) => {
          this.#resume = resolve;
        });
      } while (!this.#isOver && this.#session.isOpen && !this.#attempt());
    } finally {
      timer.cancel();
      for (const waiters of watched) waiters.delete(this);
      tiers?.reader.waiters.delete(this.wake);
      this.#session.wake = undefined;
    }
  }

  /** Returns whether the fetch is done. If it is not, something will wake it. */
  #attempt(): boolean {
    const minBytes = Math.min(this.#request.minBytes, this.#leftBytes);
    [this.#isBusy, this.#hasFinalRead] = [false, false];
    if (minBytes > 1 && !this.#isDue) {
      const sizeBytes = sumOf(
        [...this.#sources],
        (source) => this.#guard(source, () => bytesIn(this.#read(source)?.records ?? NO_RECORDS)) ?? 0,
      );
      if (sizeBytes < minBytes && !this.#hasFinalRead) return this.#isOver || this.#sources.size === 0;
    }
    for (const source of this.#sources) {
      if (this.#leftRecords <= 0 || this.#leftBytes <= 0 || this.#deliveries.length === MAX_DELIVERING_PARTITIONS)
        break;
      this.#guard(source, () => this.#take(source));
    }
    return this.#deliveries.length > 0 || this.#isOver || this.#sources.size === 0 || (this.#isDue && !this.#isBusy);
  }

  #guard<T>(source: Source, step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      const { partition } = source.share;
      this.#sources.delete(source);
      this.#reject(source.id, new ApiError(partition.errorCodeFor(error), messageOf(error)));
      return undefined;
    }
  }

  /** Other errors may last, and the fetch waits as usual with them, or its client would spin. */
  #reject(id: PartitionId, error: unknown): void {
    if (!(error instanceof ApiError)) throw error;
    const rejection: Rejection = { errorCode: error.errorCode, errorMessage: error.message };
    this.#results.set(id, rejection, error.errorCode);
    this.#isOver ||= error.errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER;
  }

  #take(source: Source): void {
    for (let count = 0; count < MAX_READS_PER_TURN; count++) {
      const found = this.#read(source);
      if (!found || this.#acquire(found)) return;
    }
    this.#isBusy = true;
    void this.#broker.machine.clock.nextTurn().then(this.wake);
  }

  /** Returns undefined if there is nothing to acquire for now. The slice is valid until the next read. */
  #read(source: Source): Found | undefined {
    const { share } = source;
    const { window, partition, settings } = share;
    if (share.failure) throw share.failure;
    this.#isBusy ||= !window || source.isCold === true;
    const offset = source.isCold ? undefined : window?.nextOffset(settings.maxLocks);
    if (!window || offset === undefined) return undefined;
    const log = partition.logFor(-1);
    const endOffset = settings.readsCommitted ? log.lastStableOffset : log.highWatermark;
    if (offset >= endOffset) return undefined;
    const expectedBytes = Math.ceil(2 * share.recordBytes * this.#leftRecords);
    const maxBytes = Math.min(this.#leftBytes, Math.max(MIN_READ_BYTES, expectedBytes, this.#request.minBytes));
    if (source.wanted?.fetchOffset !== offset) {
      const wanted = { partition: partition.index, fetchOffset: offset, currentLeaderEpoch: -1, lastFetchedEpoch: -1 };
      source.wanted = { ...wanted, partitionMaxBytes: this.#request.maxBytes } as WantedPartition;
    }
    const topics = [{ topic: '', topicId: source.id.topicId, partitions: [source.wanted] }];
    const request = { topics, maxBytes, isolationLevel: Number(settings.readsCommitted) } as FetchRequest;
    const read = new FetchRead(request, { ...this.#call, version: Fetch.maxVersion }, this.#broker, this.#coldFailures);
    const {
      errorCode,
      records = NO_RECORDS,
      abortedTransactions,
    } = read.response.responses?.[0]?.partitions?.[0] ?? {};
    if (read.coldReads.length > 0) {
      [source.isCold, this.#isBusy] = [true, true];
      void Promise.all(read.coldReads).then(() => {
        source.isCold = false;
        this.wake();
      });
    } else if (read.awaitsStore) {
      this.#isBusy = true;
      this.#broker.tiers?.reader.waiters.add(this.wake);
    } else if (errorCode === ErrorCode.OFFSET_OUT_OF_RANGE && offset < log.logStartOffset) {
      window.dropBefore(earliestOffsetOf(log, this.#broker.tiers));
      share.noteChange();
      return this.#read(source);
    } else if (errorCode) {
      // A new leader does not know its high watermark yet, and wakes its fetches when it does.
      if (errorCode === ErrorCode.OFFSET_NOT_AVAILABLE) return undefined;
      throw new ApiError(
        errorCode,
        `${partition.name} cannot be read at offset ${offset}. The broker's log has the cause.`,
      );
    } else if (bytesIn(records as Records) > 0) {
      this.#hasFinalRead ||= read.isFinal;
      return { source, window, offset, records: records as Records, aborted: abortedTransactions };
    } else if (offset >= log.localLogStartOffset) {
      window.passOver(offset, endOffset - 1);
      share.noteChange();
    }
    return undefined;
  }

  /** Returns false if the read held nothing to deliver, so that the next may. */
  #acquire({ source, window, offset, records, aborted }: Found): boolean {
    const { share } = source;
    // Only the response's first batch may exceed its limit.
    if (this.#deliveries.length > 0 && bytesIn(records) > this.#leftBytes) return true;
    const { batchSize, shareAcquireMode } = this.#request;
    const { memberId } = this.#session;
    const demand = {
      memberId,
      maxRecords: this.#leftRecords,
      batchSize,
      isExact: shareAcquireMode === RECORD_LIMIT_MODE,
    };
    const seen: PlacedBatch[] = [];
    const acquiredRecords = window.acquire(offset, batchesIn(records, offset, aborted, seen), demand, share.rules);
    share.noteChange();
    const [firstRange, lastRange] = [acquiredRecords[0], acquiredRecords.at(-1)];
    if (!firstRange || !lastRange) return window.nextOffset(share.settings.maxLocks) === offset;
    const first = seen.find(({ lastOffset }) => lastOffset >= firstRange.firstOffset) as PlacedBatch;
    const last = seen.find(({ lastOffset }) => lastOffset >= lastRange.lastOffset) as PlacedBatch;
    const sizeBytes = last.endPosition - first.position;
    share.recordBytes = sizeBytes / (last.lastOffset + 1 - first.firstOffset);
    this.#deliveries.push({ source, records: keep(records, first.position, sizeBytes), acquiredRecords });
    this.#leftRecords -= sumOf(acquiredRecords, sizeOf);
    this.#leftBytes -= sizeBytes;
    return true;
  }
}

interface PlacedBatch extends LogBatch {
  readonly position: number;
  readonly endPosition: number;
}

/** Walks the whole batches of a read from `offset`, by their headers alone, and notes each in `seen`. */
function* batchesIn(
  records: Records,
  offset: number,
  aborted: Found['aborted'],
  seen: PlacedBatch[],
): Generator<LogBatch> {
  const cursor =
    'file' in records
      ? new BatchCursor(records.file.open(), records.position, records.position + records.sizeBytes, headerWindow)
      : BatchCursor.over('bytes' in records ? records.bytes : records);
  const filter = new AbortedFilter((aborted ?? []) as { producerId: number; firstOffset: number }[]);
  for (let header = cursor.next(); header; header = cursor.next()) {
    const { lastOffset, sizeBytes } = header;
    // The header of a compressed message in an old format does not say where it begins.
    const firstOffset =
      isLegacy(header.magic) && header.attributes & Attribute.codec
        ? (seen.at(-1)?.lastOffset ?? offset - 1) + 1
        : header.baseOffset;
    const isHidden = filter.hides(header, cursor) || header.recordCount === 0;
    const batch = {
      firstOffset,
      lastOffset,
      isHidden,
      position: cursor.position,
      endPosition: cursor.position + sizeBytes,
    };
    seen.push(batch);
    yield batch;
  }
}

/** Returns a part of a read that outlasts an `await`. A file stays pinned. */
function keep(records: Records, position: number, sizeBytes: number): Records {
  if ('file' in records) {
    records.file.pin();
    return { file: records.file, position, sizeBytes };
  }
  const bytes = 'bytes' in records ? records.bytes : records;
  return { bytes: Buffer.from(bytes.subarray(position, position + sizeBytes)), sizeBytes };
}
