// Node allocates twice for each piece of a response, and collecting those buffers costs more than the download.
import type { Agent, AgentOptions, ClientRequest, IncomingMessage, RequestOptions } from 'node:http';
import type { Duplex, Readable } from 'node:stream';
import { discard } from '../../../platform/bytes.ts';
import { lazy } from '../../../platform/lazy.ts';

const READ_BYTES = 256 * 1024;

const scratch = lazy(() => Buffer.allocUnsafeSlow(READ_BYTES));
/** For each socket, the latest response that `leanGet` has made safe to read from the shared buffer. */
const guardedResponses = new WeakMap<Duplex, IncomingMessage>();

/** Makes an agent for `leanGet`, whose sockets all read into one buffer. */
export function leanAgent<A extends Agent>(transport: { Agent: new (options: AgentOptions) => A }): A {
  const agent = new transport.Agent({ keepAlive: true });
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (options, onCreated) => {
    const buffer = scratch();
    const callback = (sizeBytes: number): boolean => {
      const bytes = buffer.subarray(0, sizeBytes);
      // A parser may hold on to an unfinished header, so it gets the shared memory only in the middle of a body.
      const isInBody = socket && guardedResponses.get(socket)?.complete === false;
      socket?.emit('data', isInBody ? bytes : Buffer.from(bytes));
      return true;
    };
    const socket = connect(Object.assign({}, options, { onread: { buffer, callback } }), onCreated);
    return socket;
  };
  return agent;
}

/**
 * Node's parser copies each piece of a body, but does not promise to. A piece that it has not copied is copied here.
 */
export function leanGet(
  transport: { get(options: RequestOptions, onResponse: (response: IncomingMessage) => void): ClientRequest },
  options: RequestOptions,
): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    const request = transport.get(options, (response) => {
      const push = response.push.bind(response);
      response.push = (piece: Buffer | null) => push(piece?.buffer === scratch().buffer ? Buffer.from(piece) : piece);
      // A chunked body has framing of its own, which a parser may also hold on to.
      if (response.headers['content-length']) guardedResponses.set(response.socket, response);
      resolve(response);
    });
    request.on('error', reject);
  });
}

/** Frees each piece when the caller asks for the next. */
export async function* lentPieces(body: Readable): AsyncGenerator<Uint8Array> {
  for await (const piece of body as AsyncIterable<Buffer>) {
    yield piece;
    if (piece.length === piece.buffer.byteLength) discard(piece);
  }
}
