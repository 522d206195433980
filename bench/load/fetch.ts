import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { hasValidChecksum, readHeader } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { fetchBody } from '../../test/support/broker-requests.ts';
import { splitBatches } from '../../test/support/wire-batches.ts';
import { costOf } from '../usage.ts';
import { PARTITIONS } from './produce.ts';
import { type Conversation, pump } from './pump.ts';

const VERSION = 12;
/** Checking every checksum would take the client longer than a broker takes to send. */
const BATCHES_PER_CHECKSUM = 101;

/** One consumer per partition reads it to the end, again and again. Only whole batches count. */
export async function fetchLoad(
  broker: BrokerProcess,
  topic: string,
  { maxBytes, seconds }: { maxBytes: number; seconds: number },
) {
  const deadlineMs = performance.now() + 1000 * seconds;
  let bytes = 0;
  let batchCount = 0;

  function consumer(partition: number): Conversation {
    let offset = 0;
    return {
      send(socket) {
        if (bytes > 0 && performance.now() > deadlineMs) return false;
        socket.write(encodeRequest(Fetch, VERSION, fetchBody(topic, offset, { partition, maxBytes }), 0));
        return true;
      },
      receive(response) {
        const answer = decodeResponse(Fetch, VERSION, response).responses[0].partitions[0];
        const batches = splitBatches(answer.records);
        if (answer.errorCode !== ErrorCode.NONE || batches.length === 0) {
          throw new Error(`A fetch at offset ${offset} gave ${batches.length} batches and error ${answer.errorCode}`);
        }
        for (const batch of batches) {
          const { baseOffset, lastOffset } = readHeader(batch, 0);
          if (baseOffset !== offset) throw new Error(`A fetch gave offset ${baseOffset} where ${offset} was due`);
          if (batchCount++ % BATCHES_PER_CHECKSUM === 0 && !hasValidChecksum(batch)) {
            throw new Error(`The batch at offset ${offset} came back damaged`);
          }
          offset = lastOffset + 1;
          bytes += batch.length;
        }
        if (offset === answer.highWatermark) offset = 0;
      },
    };
  }

  const consumers = Array.from({ length: PARTITIONS }, (_, partition) => consumer(partition));
  const cost = await costOf(broker, () => Promise.all(consumers.map((one) => pump(broker, 1, one))));
  return { cost, bytes };
}
