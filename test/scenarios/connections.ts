import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { buildBatch } from '../../src/record/build.ts';
import { HOST } from '../support/broker-process.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { batchOf, payloadOf } from '../support/wire-batches.ts';
import type { Scenarios } from './harness/stage.ts';
import { NO_TOPIC } from './harness/versions.ts';

const metadataFrame = (correlationId: number) => encodeRequest(Metadata, 4, { topics: [] }, correlationId);

function changed(frame: Buffer, change: (copy: Buffer) => unknown = () => {}) {
  const copy = Buffer.from(frame);
  copy.writeInt32BE(copy.length - 4);
  change(copy);
  return copy;
}

export const connections: Scenarios = {
  async 'closes only the connection that sent a malformed request'(stage) {
    const topic = await stage.topic();
    const good = encodeRequest(Produce, 3, produceBody(topic, batchOf('a=1')), 1);
    const withVersion = (frame: Buffer, version: number) => changed(frame, (copy) => copy.writeInt16BE(version, 6));
    const malformed = {
      'a negative size': changed(good, (copy) => copy.writeInt32BE(-5)),
      'a size above socket.request.max.bytes': changed(good, (copy) => copy.writeInt32BE(104_857_601)),
      'a size of zero': Buffer.alloc(4),
      HTTP: Buffer.from('GET / HTTP/1.1\r\n\r\n'),
      'half a header': changed(good.subarray(0, 9)),
      'half a body': changed(good.subarray(0, -20)),
      'an unknown request type': changed(good, (copy) => copy.writeInt16BE(999, 4)),
      'a client id longer than the request': changed(good, (copy) => copy.writeInt16BE(30_000, 12)),
      'a count longer than the request': changed(metadataFrame(1), (copy) =>
        copy.writeInt32BE(2 ** 31 - 1, copy.length - 5),
      ),
      'Produce v2, although it is listed': withVersion(good, 2),
      'Produce v99': withVersion(good, 99),
      'Fetch v3': withVersion(encodeRequest(Fetch, 4, fetchBody(topic, 0), 1), 3),
      'ListOffsets v0': withVersion(encodeRequest(ListOffsets, 1, {}, 1), 0),
    };
    for (const [what, bytes] of Object.entries(malformed)) stage.check(what, await stage.outcomeOf(bytes), 'closed');
    stage.check('the original', await stage.outcomeOf(good), 'answered');
    stage.check('an older connection', await stage.read(topic), '0:a=1');
  },

  async 'gives no answer to acks=0, and closes the connection if such a write fails'(stage) {
    const topic = await stage.topic();
    const unanswered = (name: string) => encodeRequest(Produce, 9, produceBody(name, batchOf('a=1'), { acks: 0 }), 1);
    const client = await stage.broker.connect();
    const first = await client.exchange(Buffer.concat([unanswered(topic), unanswered(topic), metadataFrame(77)]));
    stage.check('the first correlation id', first.readInt32BE(0), 77);
    stage.check('log', await stage.read(topic), '0:a=1 1:a=1');
    stage.check('to an unknown topic', await stage.outcomeOf(unanswered(NO_TOPIC.name)), 'closed');
  },

  async 'answers pipelined requests in order, each after the effects of those before it'(stage) {
    const [topic, quiet] = [await stage.topic(), await stage.topic()];
    // The client rejects a response that is out of turn.
    const pending = Array.from({ length: 50 }, (_, round) => [
      stage.fetch(quiet, 0, { maxWaitMs: round % 10 === 0 ? 50 : 0 }).then(({ highWatermark }) => highWatermark),
      stage.append(topic, batchOf('a=1', 1, { codec: round % 2 ? 'gzip' : 'none' })),
      stage.endOffset(topic),
    ]);
    const expected = Array.from({ length: 50 }, (_, round) => [0, round, round + 1]);
    stage.check('offsets', await Promise.all(pending.flat()), expected.flat());
  },

  async 'keeps the order of large and small pipelined writes, and serves them to a pipelined reader'(stage) {
    const topic = await stage.topic();
    const sent = Array.from({ length: 24 }, (_, index) => {
      const value = Buffer.alloc(index % 2 ? 10 : 900_000, `${index} `);
      return buildBatch([{ value, timestamp: 1 }], { codec: index % 4 === 0 ? 'gzip' : 'none' });
    });
    stage.check('offsets', await Promise.all(sent.map((batch) => stage.append(topic, batch))), [...sent.keys()]);
    const fetched = await Promise.all(sent.map((_, offset) => stage.fetch(topic, offset, { maxBytes: 1 })));
    const isSame = fetched.every(
      ({ records }, offset) => records && payloadOf(records).equals(payloadOf(sent[offset])),
    );
    stage.check('read back the same', isSame, true);
  },

  async 'reads a request that arrives a few bytes at a time'(stage) {
    const topic = await stage.topic();
    const frame = encodeRequest(Produce, 9, produceBody(topic, batchOf('a=1')), 1);
    const socket = connect({ host: HOST, port: stage.broker.port, noDelay: true });
    const answered = once(socket, 'data');
    for (let at = 0; at < frame.length; at += 3) {
      socket.write(frame.subarray(at, at + 3));
      await sleep(2);
    }
    await answered.finally(() => socket.destroy());
    stage.check('log', await stage.read(topic), '0:a=1');
  },
};
