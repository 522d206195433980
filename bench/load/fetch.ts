import { readInt64, writeInt64 } from '../../src/platform/bytes.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { At, HEADER_BYTES, hasValidChecksum, PREFIX_BYTES } from '../../src/record/header.ts';
import { fetchBody } from '../../test/support/broker-requests.ts';
import { costOf } from '../usage.ts';
import { PARTITIONS } from './produce.ts';
import { type Conversation, connectPump, offsetPlaceIn } from './pump.ts';
import type { Listener, Server } from './server.ts';

const VERSION = 12;
/** Checking every checksum would take the client longer than a broker takes to send. */
const BATCHES_PER_CHECKSUM = 1009;

/**
 * One consumer per partition reads it to the end, again and again, or once if no time is given. Only whole batches
 * count.
 */
export async function fetchLoad(
  broker: Server,
  topic: string,
  {
    seconds,
    listener = broker,
    ...limits
  }: { maxBytes: number; maxWaitMs?: number; seconds?: number; listener?: Listener },
) {
  let deadlineMs = Infinity;
  let bytes = 0;
  let batchCount = 0;

  /** Gives the offset after the last whole batch. It makes no object per batch, to stay ahead of the broker. */
  function walk(records: Buffer, firstOffset: number): number {
    let offset = firstOffset;
    for (let at = 0; at + HEADER_BYTES <= records.length; ) {
      const end = at + PREFIX_BYTES + records.readUInt32BE(at + At.length);
      if (end > records.length) break;
      if (readInt64(records, at + At.baseOffset) !== offset) throw new Error(`A fetch did not go on at ${offset}`);
      if (batchCount++ % BATCHES_PER_CHECKSUM === 0 && !hasValidChecksum(records.subarray(at, end))) {
        throw new Error(`The batch at offset ${offset} came back damaged`);
      }
      offset += records.readInt32BE(at + At.lastOffsetDelta) + 1;
      bytes += end - at;
      at = end;
    }
    return offset;
  }

  function consumer(partition: number): Conversation {
    const requestAt = (at: number) => encodeRequest(Fetch, VERSION, fetchBody(topic, at, { partition, ...limits }), 0);
    const request = requestAt(0);
    const offsetAt = offsetPlaceIn(requestAt);
    let offset = 0;
    let isDone = false;
    return {
      send(socket) {
        if (isDone || (bytes > 0 && performance.now() > deadlineMs)) return false;
        writeInt64(request, offsetAt, offset);
        socket.write(request);
        return true;
      },
      receive(response) {
        const answer = decodeResponse(Fetch, VERSION, response).responses[0].partitions[0];
        const nextOffset = answer.records ? walk(answer.records, offset) : offset;
        if (answer.errorCode !== ErrorCode.NONE || nextOffset === offset) {
          throw new Error(`A fetch at offset ${offset} gave error ${answer.errorCode} or no whole batch`);
        }
        offset = nextOffset;
        if (offset === answer.highWatermark) offset = 0;
        isDone = offset === 0 && seconds === undefined;
      },
    };
  }

  const consumers = Array.from({ length: PARTITIONS }, (_, partition) => consumer(partition));
  const pumps = await Promise.all(consumers.map((one) => connectPump(listener, 1, one)));
  deadlineMs = performance.now() + 1000 * (seconds ?? Infinity);
  const cost = await costOf(broker, () => Promise.all(pumps.map((pump) => pump())));
  return { cost, bytes };
}
