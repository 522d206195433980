import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { dialFrames } from '../../src/platform/net/dial-frames.ts';

async function receive(stream: Buffer) {
  const server = createServer((socket) => socket.on('error', () => {}).end(stream)).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const frames: Buffer[] = [];
  const cause = await new Promise((onClose) => {
    const address = { host: '127.0.0.1', port: (server.address() as AddressInfo).port };
    dialFrames(address, { onFrame: (frame) => frames.push(Buffer.from(frame)), onClose });
  });
  return { frames, cause };
}

function framed(frame: Buffer) {
  const size = Buffer.alloc(4);
  size.writeInt32BE(frame.length);
  return [size, frame];
}

test('gives every frame whole, while its buffer grows and shrinks', async () => {
  const sizes = [0, 65_528, 65_532, 65_533, 3, 3_000_000, ...Array(200).fill(997), 131_068, 1];
  const sent = sizes.map((size) => randomBytes(size));
  const { frames, cause } = await receive(Buffer.concat(sent.flatMap(framed)));
  expect([frames.map((frame, at) => frame.equals(sent[at])), cause]).toEqual([sizes.map(() => true), undefined]);
});

test("closes at a response that is not Kafka's", async () => {
  expect(await receive(Buffer.from('HTTP/1.1 400'))).toMatchObject({ frames: [], cause: { code: 'KLAMM_MALFORMED' } });
});
