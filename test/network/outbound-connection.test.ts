import { describe, expect, onTestFinished, test } from 'vitest';
import { connect, OutboundConnection } from '../../src/network/outbound-connection.ts';
import type { Network, Socket } from '../../src/platform/net/network.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { patterned } from '../server/connection-support.ts';
import { splitFrames } from '../support/frames.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryNetwork } from '../support/memory-network.ts';

/** An ApiVersions v0 response with no entries. */
function response(correlationId: number, errorCode: number) {
  const frame = Buffer.alloc(14);
  frame.writeInt32BE(10, 0);
  frame.writeInt32BE(correlationId, 4);
  frame.writeInt16BE(errorCode, 8);
  return frame;
}

/** A SaslAuthenticate v0 response, which carries any bytes. */
function responseWith(correlationId: number, bytes: Buffer) {
  const frame = Buffer.concat([response(correlationId, 0), Buffer.alloc(2), bytes]);
  frame.writeInt32BE(frame.length - 4, 0);
  frame.writeInt32BE(bytes.length, 12);
  return frame;
}

async function serve(network: Network, onRequest: (socket: Socket, correlationId: number) => unknown) {
  const onAccept = (socket: Socket) => {
    socket.on(
      'data',
      splitFrames((frame) => onRequest(socket, frame.readInt32BE(4))),
    );
    socket.on('error', () => {});
    socket.on('end', () => socket.destroy());
    socket.resume();
  };
  const binding = await network.listen({ host: '127.0.0.1', port: 0 }, { onAccept, onError() {} });
  onTestFinished(() => binding.close());
  return { host: '127.0.0.1', port: binding.port };
}

describe.each([
  ['real sockets', nodeNetwork],
  ['the network in memory', Object.assign(new MemoryNetwork(systemClock), { chunkBytes: () => 200_000 }).host('a')],
])('on %s, an outbound connection', (_, network) => {
  async function connectTo(onRequest: Parameters<typeof serve>[1]) {
    const connection = await connect(await serve(network, onRequest), { network });
    onTestFinished(() => connection.close());
    return connection;
  }

  test('gives each pipelined request its own response', async () => {
    const connection = await connectTo((socket, id) => socket.write(response(id, id * 10)));
    const responses = await Promise.all([1, 2, 3].map(() => connection.send(ApiVersions, 0, {})));
    expect(responses.map(({ errorCode }) => errorCode)).toEqual([10, 20, 30]);
  });

  test.each(['pipelined', 'in turn'])('gives responses whole while its buffer grows and shrinks, %s', async (how) => {
    const sizes = [0, 32_752, 32_757, 262_144, 3, 3_000_000, 5, 2_999_000, ...Array(200).fill(997), 131_068, 1];
    const sent = sizes.map(patterned);
    const connection = await connectTo((socket, id) => socket.write(responseWith(id, sent[id - 1])));
    const responses = [];
    for (const _ of sent) {
      responses.push(connection.send(SaslAuthenticate, 0, {}));
      if (how === 'in turn') await responses.at(-1);
    }
    const received = await Promise.all(responses);
    expect(received.findIndex(({ authBytes }, at) => !authBytes.equals(sent[at]))).toBe(-1);
  });

  test('lends large responses from one buffer', async () => {
    const bytes = patterned(5_000_000);
    const connection = await connectTo((socket, id) => socket.write(responseWith(id, id % 2 ? bytes : Buffer.of(1))));
    const buffers = new Set();
    for (let count = 0; count < 5; count++) {
      await connection.borrow(SaslAuthenticate, 0, {}, 0, ({ authBytes }) => buffers.add(authBytes.buffer));
    }
    expect(buffers.size).toBe(1);
  });

  test('closes if a borrower throws, and gives it the error', async () => {
    const connection = await connectTo((socket, id) => socket.write(response(id, 0)));
    const borrowing = connection.borrow(ApiVersions, 0, {}, 0, () => expect.fail('no use'));
    await expect(borrowing).rejects.toThrow('no use');
    expect(connection.isClosed).toBe(true);
  });

  test('rejects waiting and later requests once it closes', async () => {
    const connection = await connectTo((socket) => socket.destroy());
    const outcomes = await Promise.allSettled([1, 2].map(() => connection.send(ApiVersions, 0, {})));
    expect(outcomes.map(({ reason }) => reason.code)).toEqual(['KLAMM_DISCONNECTED', 'KLAMM_DISCONNECTED']);
    await expect(connection.send(ApiVersions, 0, {})).rejects.toMatchObject({ code: 'KLAMM_DISCONNECTED' });
  });

  test.each([
    ['a response to another request', response(99, 0)],
    ['a response with no correlation id', Buffer.alloc(4)],
    ['another protocol', Buffer.from('HTTP/1.1 400 Bad Request\r\n')],
  ])('gives up on %s', async (_, bytes) => {
    const connection = await connectTo((socket) => socket.write(bytes));
    await expect(connection.send(ApiVersions, 0, {})).rejects.toMatchObject({ code: 'KLAMM_MALFORMED' });
  });
});

describe('on a slow network, an outbound connection', () => {
  async function open(onRequest: Parameters<typeof serve>[1], isBlocked = false) {
    const clock = new ManualClock();
    const network = new MemoryNetwork(clock);
    const { port } = await serve(network.host('broker'), onRequest);
    if (isBlocked) network.block('client', 'broker');
    const options = { network: network.host('client'), clock, connectTimeoutMs: 100, requestTimeoutMs: 1000 };
    return { clock, network, connection: new OutboundConnection({ host: 'broker', port }, options) };
  }

  test.each([1, 3, 5, 15])('puts responses together from reads of %i bytes', async (sizeBytes) => {
    const { network, connection } = await open((socket, id) => socket.write(response(id, id)));
    network.chunkBytes = () => sizeBytes;
    const responses = await Promise.all([1, 2, 3].map(() => connection.send(ApiVersions, 0, {})));
    expect(responses.map(({ errorCode }) => errorCode)).toEqual([1, 2, 3]);
  });

  test('gives up connecting at its timeout, and leaves no socket', async () => {
    const { clock, network, connection } = await open(() => {}, true);
    const outcome = connection.send(ApiVersions, 0, {}).catch((error) => error);
    await clock.advance(100);
    expect(await outcome).toMatchObject({
      code: 'KLAMM_UNREACHABLE',
      message: expect.stringContaining('within 100 ms'),
    });
    expect(network.host('client').sockets.size).toBe(0);
  });

  test('waits for a held response that much longer, and then closes', async () => {
    const { clock, connection } = await open(() => {});
    const outcome = connection.send(ApiVersions, 0, {}, 500).catch((error) => error);
    await clock.advance(1499);
    expect(connection.isClosed).toBe(false);
    await clock.advance(1);
    expect([(await outcome).code, connection.isClosed]).toEqual(['KLAMM_TIMED_OUT', true]);
  });
});
