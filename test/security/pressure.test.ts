// Clients that misbehave on a broker of the test's own, beside one that does not. `npm run test:pressure` runs it at
// full size, where the peak of the broker's memory is what a cap of 512 MB would have to hold.
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { connect as connectTls, createSecureContext } from 'node:tls';
import { gzipSync } from 'node:zlib';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { USUAL_ELEMENTS_PER_MESSAGE } from '../../src/protocol/reader.ts';
import { compress } from '../../src/record/compression/codecs.ts';
import { Sink } from '../../src/record/sink.ts';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { scrape } from '../support/metrics.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize, withPayload } from '../support/wire-batches.ts';
import { Pki, portOf } from './secured.ts';

const IS_FULL = process.env.KLAMM_PRESSURE === 'full';
const pki = new Pki();
const MIB = 1 << 20;
const CAP_MB = 512;
/** Node reads a container's cap, and gives half of it to the heap. */
const CAPPED_HEAP = { NODE_OPTIONS: '--max-old-space-size=256' };
const CONNECTIONS = IS_FULL ? 5000 : 200;
const HALF_SENT = IS_FULL ? 1000 : 40;
const INFLATED_MIB = IS_FULL ? 2048 : 136;
const WAITING_FETCHES = 'kafka_server_delayedoperationpurgatory_purgatorysize{delayedOperation="Fetch"}';
const CONFIGS = {
  'klamm.partial.request.timeout.ms': IS_FULL ? 20_000 : 1500,
  'message.max.bytes': 100 * MIB,
  ...(IS_FULL ? {} : { 'queued.max.request.bytes': 8 * MIB }),
};

/** Zeros in pieces of a MiB, which each codec lets follow one another. Snappy packs no better than 21 to 1. */
function packedZeros(codec: 'gzip' | 'snappy' | 'lz4' | 'zstd'): Buffer {
  const zeros = Buffer.alloc(MIB);
  const output = new Sink(Buffer.alloc(0));
  compress(codec, zeros, output, { gzip: 9, lz4: 9, zstd: 3 });
  const piece = codec === 'gzip' ? gzipSync(zeros) : output.written();
  if (codec !== 'lz4')
    return Buffer.concat(Array(Math.min(INFLATED_MIB, Math.floor((99 * MIB) / piece.length))).fill(piece));
  const [head, blocks, end] = [piece.subarray(0, 7), piece.subarray(7, -4), piece.subarray(-4)];
  return Buffer.concat([head, ...Array(INFLATED_MIB).fill(blocks), end]);
}

describe.each(IS_FULL ? ['tuned', 'portable'] : ['tuned'])('on the %s path', (path) => {
  let broker: BrokerProcess;
  let sockets: Socket[] = [];

  beforeAll(async () => {
    broker = await startKlamm({
      moreListeners: [`SSL://${HOST}:0`],
      settings: { ...CONFIGS, ...pki.settings },
      portable: path === 'portable',
      env: CAPPED_HEAP,
    });
    for (const topic of ['normal', 'abused']) await broker.createTopic(topic);
  }, 60_000);
  afterAll(() => broker?.close());
  afterEach(({ task }) => {
    for (const socket of sockets.splice(0)) socket.destroy();
    const status = `/proc/${broker.pid}/status`;
    if (!existsSync(status)) return;
    const [peakMb, heldMb] = [...readFileSync(status, 'utf8').matchAll(/Vm(?:HWM|RSS):\s+(\d+)/g)].map(([, kib]) =>
      Math.round((1024 * Number(kib)) / 1e6),
    );
    if (IS_FULL) console.log(`${peakMb} MB at the peak and ${heldMb} MB after: ${task.name}`);
    // The peak starts again from what is held now, so that a failure names its cause.
    writeFileSync(`/proc/${broker.pid}/clear_refs`, '5');
    expect(peakMb).toBeLessThan(CAP_MB);
  });

  async function open(count: number, bytes: Buffer): Promise<Socket[]> {
    const opened: Socket[] = [];
    for (let index = 0; index < count; index++) {
      const socket = connect(broker.port, HOST).on('error', () => {});
      await once(socket, 'connect');
      socket.write(bytes);
      opened.push(socket);
    }
    sockets = [...sockets, ...opened];
    return opened;
  }

  const untilClosed = (some: Socket[]) => {
    for (const socket of some) socket.resume();
    return until('the broker to close them', () => some.every(({ destroyed }) => destroyed));
  };

  /** A new client writes a large batch and reads it back. */
  async function carryOn() {
    const client = await broker.connect();
    const batch = batchOfSize(500_000);
    const written = await client.send(Produce, 9, produceBody('normal', batch));
    const { errorCode, baseOffset } = written.responses[0].partitionResponses[0];
    const { responses } = await client.send(Fetch, 12, fetchBody('normal', baseOffset));
    expect([errorCode, responses[0].partitions[0].records?.length]).toEqual([ErrorCode.NONE, batch.length]);
    client.close();
  }

  test('a request that declares 2 GB is rejected at its first bytes', async () => {
    await untilClosed(await open(1, Buffer.from('7735940000000009', 'hex')));
    await until('the warning', () => broker.output().includes('claims 2000000000 bytes'));
    await carryOn();
  });

  test('an array that claims two billion items is rejected', async () => {
    const request = encodeRequest(Metadata, 1, { topics: [] }, 1);
    request.writeInt32BE(2e9, request.length - 4);
    await untilClosed(await open(1, request));
    await until('the warning', () => broker.output().includes('an array of 2000000000'));
    await carryOn();
  });

  test.each(['gzip', 'snappy', 'lz4', 'zstd'] as const)(
    '%s batches that inflate without end are rejected',
    async (codec) => {
      const body = produceBody('abused', withPayload(batchOf('a=1'), codec, packedZeros(codec)));
      const clients = await Promise.all(
        Array.from({ length: IS_FULL && codec !== 'snappy' ? 4 : 1 }, () => broker.connect()),
      );
      const [answers] = await Promise.all([
        Promise.all(clients.map((client) => client.send(Produce, 9, body))),
        carryOn(),
      ]);
      for (const { responses } of answers)
        expect(responses[0].partitionResponses[0].errorCode).toBe(ErrorCode.MESSAGE_TOO_LARGE);
    },
  );

  test.runIf(IS_FULL)(
    'whole requests of the largest size, one after another and at once, are not piled up',
    async () => {
      const request = encodeRequest(Produce, 9, produceBody('missing', batchOfSize(99 * MIB)), 1);
      const isSettled = (socket: Socket) => socket.destroyed || socket.readableLength > 0;
      for (const count of [1, 1, 1, 1, 8]) {
        const sending = await open(count, request);
        await until('a response to each, or its end', () => sending.every(isSettled));
        expect(sending.some(({ readableLength }) => readableLength > 0)).toBe(true);
      }
      await carryOn();
    },
  );

  test.runIf(IS_FULL).each([
    [
      'Metadata',
      (many: number[]) =>
        encodeRequest(
          Metadata,
          12,
          { topics: many.map((at) => ({ name: `t${at}` })), allowAutoTopicCreation: false },
          1,
        ),
    ],
    [
      'Produce',
      (many: number[]) =>
        encodeRequest(
          Produce,
          9,
          { acks: 1, topicData: [{ name: 'missing', partitionData: many.map((index) => ({ index, records: null })) }] },
          1,
        ),
    ],
    [
      'Fetch',
      (many: number[]) =>
        encodeRequest(
          Fetch,
          12,
          { topics: [{ topic: 'missing', partitions: many.map((partition) => ({ partition })) }] },
          1,
        ),
    ],
  ])('%s requests with as many items as are allowed are answered', async (_, requestOf) => {
    const request = requestOf(Array.from({ length: USUAL_ELEMENTS_PER_MESSAGE - 1 }, (_, index) => index));
    for (let count = 0; count < 4; count++) {
      const [socket] = await open(1, request);
      await until('the response', () => socket.readableLength > 0);
    }
    await carryOn();
  });

  test('many small batches that each inflate a lot do not hold up the others', async () => {
    const records = batchOf(`a=${'x'.repeat(2e6)}`, 1000, { codec: 'gzip' });
    const partitionData = Array(IS_FULL ? 2000 : 150).fill({ index: 0, records });
    // The broker wakes this fetch, so what it sees does not depend on how soon this process looks.
    const waiting = broker.fetch('abused', 0, { maxWaitMs: 60_000, maxBytes: 1 });
    await until('the fetch to wait', async () => (await scrape(broker))[WAITING_FETCHES] === 1);
    const answering = (await broker.connect()).send(Produce, 9, {
      acks: 1,
      topicData: [{ name: 'abused', partitionData }],
    });
    const { highWatermark } = await waiting;
    expect([highWatermark > 0, highWatermark < partitionData.length]).toEqual([true, true]);
    await answering;
  });

  test('idle connections are held, and dribbling ones are closed', async () => {
    const idle = await open(CONNECTIONS / 2, Buffer.of());
    const dribbling = await open(CONNECTIONS / 2, Buffer.of(0, 0x0f, 0, 0));
    const drip = setInterval(() => {
      for (const socket of dribbling) socket.write(Buffer.of(0));
    }, 500);
    await carryOn();
    await untilClosed(dribbling).finally(() => clearInterval(drip));
    expect(idle.filter((socket) => socket.resume().destroyed)).toHaveLength(0);
  });

  // TLS is the same on both paths.
  test.runIf(IS_FULL && path === 'tuned')('idle connections are held over TLS too', async () => {
    const options = {
      host: HOST,
      port: portOf(broker, 'SSL'),
      secureContext: createSecureContext({ ca: pki.authority.certificate }),
    };
    const openSecure = async () => {
      const socket = connectTls(options).on('error', () => {});
      sockets.push(socket);
      await once(socket, 'secureConnect');
      return socket;
    };
    for (let count = 0; count < CONNECTIONS; count += 50) {
      await Promise.all(Array.from({ length: 50 }, openSecure));
    }
    await carryOn();
    expect(sockets.filter((socket) => socket.resume().destroyed)).toHaveLength(0);
  });

  test('half-sent writes of 1 MB give way to one another, and not to a client that finishes', async () => {
    const request = encodeRequest(Produce, 9, produceBody('abused', batchOfSize(1e6)), 1);
    const [stalled] = await Promise.all([open(HALF_SENT, request.subarray(0, request.length / 2)), carryOn()]);
    await until('the budget', () => broker.output().includes('KLAMM_OVER_BUDGET'));
    await carryOn();
    await untilClosed(stalled);
  });

  test('consumers that never read are held', async () => {
    for (let count = 0; count < 20; count++) await broker.append('normal', batchOfSize(900_000));
    const fetch = encodeRequest(Fetch, 12, fetchBody('normal', 0, { maxBytes: 50 * MIB }), 1);
    const deaf = await open(IS_FULL ? 200 : 10, Buffer.concat(Array(2000).fill(fetch)));
    await until('answers to reach them', () => deaf.every(({ readableLength }) => readableLength > 0));
    await carryOn();
    await carryOn();
  });
});
