// Counting is all that requests pay for metrics. Names, labels and sums are worked out when somebody asks.

import type { InFlightRequest } from '../network/response-queue.ts';
import { Timings } from '../platform/time/timings.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import type { Api, ResponseOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { Fields } from '../protocol/layout.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { Produce } from '../protocol/messages/produce.ts';
import type { FetchResponse } from '../protocol/replica-fetch.ts';
import { type BrokerContext, findTopic } from './context.ts';

/** The counts and timings of one type of request. */
export class RequestMeter {
  readonly name: string;
  readonly countByVersion: Float64Array;
  /** A code is counted each time that it occurs in a response. */
  readonly errors = new Map<number, number>();
  /** The time from the start of a request's handling until its response is ready to send. */
  readonly timings = new Timings();

  constructor({ name, maxVersion }: Api) {
    this.name = name;
    this.countByVersion = new Float64Array(maxVersion + 1);
  }

  countError(errorCode: unknown): void {
    if (typeof errorCode !== 'number' || errorCode === ErrorCode.NONE) return;
    this.errors.set(errorCode, (this.errors.get(errorCode) ?? 0) + 1);
  }
}

export class Meters {
  /** The meters are indexed by API key, and exist only for the types that clients have sent. */
  readonly requests: (RequestMeter | undefined)[] = [];
  /** The number of open connections, by the listener's name. */
  readonly connections = new Map<string, number>();

  countConnection(listener: string, change: 1 | -1): void {
    this.connections.set(listener, (this.connections.get(listener) ?? 0) + change);
  }

  /** `response` is undefined for a request that gets none. */
  countResponse(
    { api, version, startedMs }: InFlightRequest,
    response: object | undefined,
    broker: BrokerContext,
  ): void {
    this.requests[api.key] ??= new RequestMeter(api);
    const meter = this.requests[api.key] as RequestMeter;
    meter.countByVersion[version] = (meter.countByVersion[version] as number) + 1;
    meter.timings.add(startedMs, broker.machine.clock.monotonicMs());
    if (!response) return;
    if (api === Produce) countProduce(meter, response);
    else if (api.key === Fetch.key) countFetch(meter, response, broker);
    else countErrors(meter, [response as Part], api.response.fields);
  }
}

const metersByBroker = new WeakMap<BrokerContext, Meters>();

export function metersOf(broker: BrokerContext): Meters {
  const meters = metersByBroker.get(broker) ?? new Meters();
  metersByBroker.set(broker, meters);
  return meters;
}

function countProduce(meter: RequestMeter, { responses = [] }: ResponseOf<typeof Produce>): void {
  for (const { partitionResponses = [] } of responses) {
    for (const { errorCode } of partitionResponses) meter.countError(errorCode);
  }
}

function countFetch(meter: RequestMeter, response: FetchResponse, broker: BrokerContext): void {
  meter.countError(response.errorCode);
  for (const { topic = '', topicId = ZERO_UUID, partitions = [] } of response.responses ?? []) {
    const traffic = findTopic(broker, topic, topicId)?.traffic;
    for (const { errorCode, records } of partitions) {
      meter.countError(errorCode);
      if (!traffic) continue;
      traffic.fetchRequests++;
      const sizeBytes = !records ? 0 : 'sizeBytes' in records ? records.sizeBytes : records.length;
      if (response.isForFollower) traffic.replicationBytesOut += sizeBytes;
      else traffic.bytesOut += sizeBytes;
      if (errorCode === ErrorCode.CORRUPT_MESSAGE || errorCode === ErrorCode.KAFKA_STORAGE_ERROR) {
        traffic.failedFetchRequests++;
      }
    }
  }
}

/** The names of the arrays in a struct whose elements have codes, in themselves or further down. */
const arraysWithCodes = new Map<Fields, [name: string, fields: Fields][]>();

function arraysIn(fields: Fields): [name: string, fields: Fields][] {
  const hasCodes = (inner: Fields): boolean =>
    'errorCode' in inner || 'partitionErrorCode' in inner || arraysIn(inner).length > 0;
  let arrays = arraysWithCodes.get(fields);
  if (!arrays) {
    arrays = Object.entries(fields).flatMap(([name, { array, type }]) =>
      array && typeof type === 'object' && hasCodes(type) ? [[name, type]] : [],
    );
    arraysWithCodes.set(fields, arrays);
  }
  return arrays;
}

type Part = Readonly<Record<string, unknown>>;

/** Codes lie at the top of a response, or in the elements of its arrays. */
function countErrors(meter: RequestMeter, parts: readonly Part[], fields: Fields): void {
  for (const part of parts) meter.countError(part.errorCode ?? part.partitionErrorCode);
  for (const [name, inner] of arraysIn(fields)) {
    for (const part of parts) if (part[name]) countErrors(meter, part[name] as Part[], inner);
  }
}
