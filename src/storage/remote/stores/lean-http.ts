// Node allocates twice for each piece of a response, and collecting those buffers costs more than the download.
import type { Agent, AgentOptions } from 'node:http';
import type { Readable } from 'node:stream';
import { discard } from '../../../platform/bytes.ts';
import { lazy } from '../../../platform/lazy.ts';

const READ_BYTES = 256 * 1024;

/** A byte short of its memory, so that no view of it passes for a piece with memory of its own. */
const scratch = lazy(() => Buffer.allocUnsafeSlow(READ_BYTES + 1).subarray(0, READ_BYTES));

/**
 * Its sockets read into one buffer, out of which the HTTP parser copies each piece of a body. Node does not promise
 * that copy, so this is only for bytes that have a checksum to pass.
 */
export function leanAgent<A extends Agent>(transport: { Agent: new (options: AgentOptions) => A }): A {
  const agent = new transport.Agent({ keepAlive: true });
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (options, onCreated) => {
    const buffer = scratch();
    const callback = (sizeBytes: number): boolean => {
      socket?.emit('data', buffer.subarray(0, sizeBytes));
      return true;
    };
    const socket = connect(Object.assign({}, options, { onread: { buffer, callback } }), onCreated);
    return socket;
  };
  return agent;
}

/** Each piece is freed when the next is asked for. */
export async function* lentPieces(body: Readable): AsyncGenerator<Uint8Array> {
  for await (const piece of body as AsyncIterable<Buffer>) {
    yield piece;
    if (piece.length === piece.buffer.byteLength) discard(piece);
  }
}
