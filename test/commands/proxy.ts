// Stands before each broker of a cluster, and names itself in their responses, so that a command speaks only to it.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { HOST } from '../support/broker-process.ts';
import { splitFrames } from '../support/frames.ts';

export const Key = {
  produce: 0,
  fetch: 1,
  metadata: 3,
  offsetCommit: 8,
  findCoordinator: 10,
  apiVersions: 18,
} as const;

export interface Passage {
  readonly apiKey: number;
  readonly version: number;
  /** Gives the request to the broker, even after its sender has gone, and resolves to the response. */
  deliver(): Promise<Buffer>;
  response(response: Buffer): void;
  hangUp(): void;
}

export const passOn = async (passage: Passage) => passage.response(await passage.deliver());

function sized(frame: Buffer) {
  const size = Buffer.alloc(4);
  size.writeInt32BE(frame.length);
  return Buffer.concat([size, frame]);
}

function addressBytes(port: number) {
  const bytes = Buffer.alloc(HOST.length + 4);
  bytes.writeInt32BE(port, bytes.write(HOST));
  return bytes;
}

/** Set `onRequest` to decide each request's fate. The proxy closes when the test ends. */
export async function startProxy(brokerPorts: readonly number[]) {
  const sockets = new Set<Socket>();
  const proxy = { address: '', onRequest: passOn as (passage: Passage) => Promise<unknown> };
  const ports = new Map<number, number>();

  function renamed(response: Buffer) {
    for (const [real, own] of ports) {
      const bytes = addressBytes(real);
      for (let at = response.indexOf(bytes); at >= 0; at = response.indexOf(bytes, at + 1))
        addressBytes(own).copy(response, at);
    }
    return response;
  }

  function serve(client: Socket, port: number) {
    const broker = connect({ host: HOST, port, noDelay: true });
    const waiting: ((response: Buffer) => void)[] = [];
    for (const socket of [client, broker]) sockets.add(socket.on('error', () => {}));
    broker
      .on(
        'data',
        splitFrames((response) => waiting.shift()?.(response)),
      )
      .on('close', () => client.destroy());
    let turn: Promise<unknown> = Promise.resolve();
    const take = (request: Buffer) => {
      const apiKey = request.readInt16BE(0);
      const namesBrokers = apiKey === Key.metadata || apiKey === Key.findCoordinator;
      const passage: Passage = {
        apiKey,
        version: request.readInt16BE(2),
        deliver: () => new Promise((resolve) => waiting.push(resolve) && broker.write(sized(request))),
        response: (response) => void client.write(sized(namesBrokers ? renamed(response) : response)),
        hangUp: () => void client.destroy(),
      };
      turn = turn.then(() => proxy.onRequest(passage));
    };
    client.on('data', splitFrames(take));
  }

  for (const port of brokerPorts) {
    const server = createServer({ noDelay: true }, (client) => serve(client, port));
    await once(server.listen(0, HOST), 'listening');
    ports.set(port, (server.address() as AddressInfo).port);
    onTestFinished(() => void server.close());
  }
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
  });
  proxy.address = [...ports.values()].map((port) => `${HOST}:${port}`).join();
  return proxy;
}
