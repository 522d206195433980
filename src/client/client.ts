import { splitFrames } from '../network/frames.ts';
import { KlammError } from '../platform/errors.ts';
import { type Address, dial } from '../platform/net/dial.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { decodeResponse, encodeRequest } from '../protocol/header.ts';

const MAX_REQUESTS_IN_FLIGHT = 65_536;

/** One connection to a broker. Requests may be pipelined, and all that wait reject when it closes. */
export interface Client {
  send<A extends Api>(api: A, version: number, body: RequestBodyOf<A>): Promise<ResponseBodyOf<A>>;
  /** For a request that gets no response: a produce with `acks=0`. */
  post<A extends Api>(api: A, version: number, body: RequestBodyOf<A>): void;
  /** Writes bytes as they are, and gives the next response without its size. */
  exchange(frame: Uint8Array): Promise<Buffer>;
  close(): void;
  readonly isClosed: boolean;
}

export interface ConnectOptions {
  clientId?: string;
  /** In place of plain TCP. */
  dial?: typeof dial;
}

export async function connect(address: Address, options: ConnectOptions = {}): Promise<Client> {
  const where = `${address.host}:${address.port}`;
  const waiting: { resolve(frame: Buffer): void; reject(error: unknown): void }[] = [];
  let failure: unknown;
  let lastCorrelationId = 0;

  const closed = (cause?: Error): Error =>
    new KlammError('KLAMM_DISCONNECTED', `The connection to ${where} is closed. Connect again.`, { cause });
  const outOfStep = (): Error =>
    new KlammError('KLAMM_MALFORMED', `${where} answered a request that was not due. Connect again.`);

  function fail(error: unknown): void {
    failure ??= error;
    socket.close();
    for (const request of waiting.splice(0)) request.reject(failure);
  }

  const receive = splitFrames((frame) => {
    const request = waiting.shift();
    if (!request) throw outOfStep();
    request.resolve(frame);
  });

  const socket = await (options.dial ?? dial)(address, {
    onData(bytes) {
      try {
        receive(bytes);
      } catch (error) {
        fail(error);
      }
    },
    onClose: (cause) => fail(closed(cause)),
  });

  function exchange(frame: Uint8Array): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      if (failure) throw failure;
      if (waiting.length >= MAX_REQUESTS_IN_FLIGHT) {
        throw new KlammError('KLAMM_BUSY', `${waiting.length} requests to ${where} are unanswered. Wait for some.`);
      }
      waiting.push({ resolve, reject });
      socket.write(frame);
    });
  }

  return {
    exchange,
    async send(api, version, body) {
      lastCorrelationId = (lastCorrelationId + 1) | 0;
      const correlationId = lastCorrelationId;
      const frame = await exchange(encodeRequest(api, version, body, correlationId, options.clientId));
      if (frame.readInt32BE(0) === correlationId) return decodeResponse(api, version, frame);
      fail(outOfStep());
      throw outOfStep();
    },
    post(api, version, body) {
      if (failure) throw failure;
      socket.write(encodeRequest(api, version, body, 0, options.clientId));
    },
    close: () => fail(closed()),
    get isClosed() {
      return failure !== undefined;
    },
  };
}
