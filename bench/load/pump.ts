// src/client copies each response and makes a promise for it, and so would be slower than the brokers it loads.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { connect as connectSecurely } from 'node:tls';
import { HOST } from '../../test/support/broker-process.ts';
import type { Listener } from './server.ts';

/** The most that an idempotent producer may have. */
export const MAX_IN_FLIGHT = 5;
const SIZE_BYTES = 4;
const BUFFER_BYTES = 2 << 20;
const MAX_LOAD_MS = 300_000;
/** The first choice of both brokers. Offering no other makes sure that they do the same work. */
const TLS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_256_GCM_SHA384' } as const;

export interface Conversation {
  /** Writes the next request, or returns false if there are no more. */
  send(socket: Socket): boolean;
  /** The response has no size in front, and is borrowed until this returns. */
  receive(response: Buffer): void;
}

/** Where a message has its offset, so that it can be changed in place. */
export function offsetPlaceIn(messageWith: (offset: number) => Buffer): number {
  const atZero = messageWith(0);
  return messageWith(-1).findIndex((byte, at) => byte !== atZero[at]);
}

/**
 * Opens a connection, so that its handshake is not timed. The function that it gives keeps `depth` requests in flight,
 * and resolves once the last is answered.
 */
export async function connectPump({ port, authority }: Listener, depth: number, conversation: Conversation) {
  const buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  let heldBytes = 0;
  let inFlight = 0;

  function refill() {
    while (inFlight < depth && conversation.send(socket)) inFlight++;
    if (inFlight === 0) socket.destroy();
  }

  function deliver() {
    let at = 0;
    while (at + SIZE_BYTES <= heldBytes) {
      const end = at + SIZE_BYTES + buffer.readUInt32BE(at);
      if (end - at > BUFFER_BYTES) throw new Error(`A response of ${end - at} bytes is larger than any asked for`);
      if (end > heldBytes) break;
      conversation.receive(buffer.subarray(at + SIZE_BYTES, end));
      at = end;
      inFlight--;
      refill();
    }
    if (at > 0 && at < heldBytes) buffer.copyWithin(0, at, heldBytes);
    heldBytes -= at;
  }

  function callback(readBytes: number) {
    heldBytes += readBytes;
    try {
      deliver();
    } catch (error) {
      socket.destroy(error as Error);
    }
    return true;
  }

  const onread = { buffer: () => (heldBytes === 0 ? buffer : buffer.subarray(heldBytes)), callback };
  const options = { host: HOST, port, onread, signal: AbortSignal.timeout(MAX_LOAD_MS) };
  const socket: Socket = authority ? connectSecurely({ ...options, ...TLS, ca: authority }) : connect(options);
  const closed = new Promise((resolve) => socket.on('error', () => {}).on('close', resolve));
  await once(socket.setNoDelay(true), authority ? 'secureConnect' : 'connect');

  return async () => {
    refill();
    await closed;
    if (socket.errored) throw socket.errored;
    if (inFlight > 0) throw new Error(`The server closed a connection with ${inFlight} requests unanswered`);
  };
}
