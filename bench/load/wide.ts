import assert from 'node:assert/strict';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { readHeader } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { produceBody } from '../../test/support/broker-requests.ts';
import { costOf } from '../usage.ts';
import { PARTITIONS as CONNECTIONS } from './produce.ts';
import { type Conversation, connectPump, MAX_IN_FLIGHT } from './pump.ts';

const VERSION = 9;

/** Each request has the batch for every partition, with acks=all. The producers are not idempotent. */
export async function wideLoad(broker: BrokerProcess, topic: string, width: number, batch: Buffer, seconds: number) {
  const partitionData = Array.from({ length: width }, (_, index) => ({ index, records: batch }));
  const body = { ...produceBody(topic, batch), topicData: [{ name: topic, partitionData }] };
  const request = encodeRequest(Produce, VERSION, body, 0);
  const endOffsets = () => Promise.all(partitionData.map(({ index }) => broker.endOffset(topic, index)));
  const before = await endOffsets();
  let deadlineMs = Infinity;
  let requests = 0;
  const conversation: Conversation = {
    send(socket) {
      if (requests > 0 && performance.now() > deadlineMs) return false;
      socket.write(request);
      return true;
    },
    receive(response) {
      const [{ partitionResponses }] = decodeResponse(Produce, VERSION, response).responses;
      const failed = partitionResponses.find(({ errorCode }) => errorCode !== ErrorCode.NONE);
      if (failed) throw new Error(`Partition ${failed.index} got error ${failed.errorCode}`);
      requests++;
    },
  };
  const pumps = await Promise.all(
    Array.from({ length: CONNECTIONS }, () => connectPump(broker, MAX_IN_FLIGHT, conversation)),
  );
  deadlineMs = performance.now() + 1000 * seconds;
  const cost = await costOf(broker, () => Promise.all(pumps.map((pump) => pump())));
  const due = before.map((offset) => offset + requests * readHeader(batch, 0).recordCount);
  assert.deepEqual(await endOffsets(), due, 'A log does not end where it was acknowledged');
  return { cost, requests };
}
