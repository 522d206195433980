import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/client/client.ts';
import { splitFrames } from '../../src/network/frames.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';

/** An ApiVersions v0 response with no entries. */
function response(correlationId, errorCode) {
  const frame = Buffer.alloc(14);
  frame.writeInt32BE(10, 0);
  frame.writeInt32BE(correlationId, 4);
  frame.writeInt16BE(errorCode, 8);
  return frame;
}

async function clientOf(onRequest) {
  const server = createServer((socket) => {
    socket
      .on('error', () => {})
      .on(
        'data',
        splitFrames((frame) => onRequest(socket, frame.readInt32BE(4))),
      );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = await connect({ host: '127.0.0.1', port: server.address().port });
  onTestFinished(() => {
    client.close();
    server.close();
  });
  return client;
}

test('cuts the same frames from a stream however it arrives', () => {
  const frames = [response(1, 1), response(2, 2), response(3, 3)];
  const stream = Buffer.concat(frames);
  for (let step = 1; step <= stream.length; step++) {
    const seen = [];
    const receive = splitFrames((frame) => seen.push(frame));
    for (let at = 0; at < stream.length; at += step) receive(stream.subarray(at, at + step));
    expect(seen).toEqual(frames.map((frame) => frame.subarray(4)));
  }
});

test('gives each pipelined request its own response', async () => {
  const client = await clientOf((socket, id) => socket.write(response(id, id * 10)));
  const responses = await Promise.all([1, 2, 3].map(() => client.send(ApiVersions, 0, {})));
  expect(responses.map(({ errorCode }) => errorCode)).toEqual([10, 20, 30]);
});

test('rejects waiting and later requests once the connection closes', async () => {
  const client = await clientOf((socket) => socket.destroy());
  const outcomes = await Promise.allSettled([1, 2].map(() => client.send(ApiVersions, 0, {})));
  expect(outcomes.map(({ reason }) => reason.code)).toEqual(['KLAMM_DISCONNECTED', 'KLAMM_DISCONNECTED']);
  await expect(client.send(ApiVersions, 0, {})).rejects.toMatchObject({ code: 'KLAMM_DISCONNECTED' });
});

test.each([
  ['a response to another request', response(99, 0)],
  ['another protocol', Buffer.from('HTTP/1.1 400 Bad Request\r\n')],
])('gives up on %s', async (_, bytes) => {
  const client = await clientOf((socket) => socket.write(bytes));
  await expect(client.send(ApiVersions, 0, {})).rejects.toMatchObject({ code: 'KLAMM_MALFORMED' });
});
