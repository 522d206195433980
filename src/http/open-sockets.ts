import type { Accepted } from '../platform/net/node-network.ts';

export const MAX_HTTP_CONNECTIONS = 32;

/** A server's connections, so that they can be bounded and closed with it. */
export class OpenSockets {
  readonly #sockets = new Set<Accepted>();

  /** False if there is no room, and the socket has been closed. */
  admit(socket: Accepted): boolean {
    if (this.#sockets.size >= MAX_HTTP_CONNECTIONS) {
      socket.destroy();
      return false;
    }
    this.#sockets.add(socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket)));
    return true;
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }
}
