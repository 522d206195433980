import { addressText } from '../config/hosts.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import type { Address, DialedSocket } from '../platform/net/dial.ts';
import { dialFrames } from '../platform/net/dial-frames.ts';
import type { Clock, Timer } from '../platform/time/clock.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { decodeResponse, encodeRequest } from '../protocol/header.ts';
import type { ClientSecurity } from '../security/client-security.ts';
import { authenticate, RENEWAL_SHARE } from './authenticate.ts';

export interface PeerConnectionOptions extends ClientSecurity {
  readonly clock: Clock;
  readonly clientId: string;
  readonly timeoutMs: number;
}

interface Call {
  readonly correlationId: number;
  readonly timer: Timer;
  take(frame: Buffer): void;
  reject(error: unknown): void;
}

/** A connection to another broker. Both are Klamm, so versions are not agreed on. A response that is late closes it. */
export class PeerConnection {
  /** Resolves once requests may be sent. */
  readonly ready: Promise<void>;
  readonly #where: string;
  readonly #options: PeerConnectionOptions;
  readonly #socket: DialedSocket;
  readonly #calls: Call[] = [];
  #correlationId = 0;
  #failure: KlammError | undefined;
  #renewAtMs = Infinity;

  constructor(address: Address, options: PeerConnectionOptions) {
    this.#where = addressText(address);
    this.#options = options;
    const events = { onFrame: (frame: Buffer) => this.#take(frame), onClose: (cause: unknown) => this.close(cause) };
    this.#socket = dialFrames(address, events, options.tls);
    this.ready = this.#authenticate();
    this.ready.catch((error: unknown) => this.close(error));
  }

  async #authenticate(): Promise<void> {
    const { login, clock } = this.#options;
    const startMs = clock.monotonicMs();
    if (login) this.#renewAtMs = startMs + (await authenticate(this, login)).lifetimeMs * RENEWAL_SHARE;
  }

  get isUsable(): boolean {
    return !this.#failure && (this.#renewAtMs === Infinity || this.#options.clock.monotonicMs() < this.#renewAtMs);
  }

  send<A extends Api>(api: A, version: number, body: RequestBodyOf<A>): Promise<ResponseBodyOf<A>> {
    return this.#call(api, version, body, 0, (frame) => decodeResponse(api, version, Buffer.from(frame)));
  }

  /** For a response with records, which are borrowed until `use` returns. The broker may hold it for `heldMs`. */
  borrow<A extends Api>(
    api: A,
    version: number,
    body: RequestBodyOf<A>,
    heldMs: number,
    use: (response: ResponseBodyOf<A>) => void,
  ): Promise<void> {
    return this.#call(api, version, body, heldMs, (frame) => use(decodeResponse(api, version, frame)));
  }

  close(cause?: unknown): void {
    const reason = cause ? `: ${messageOf(cause)}` : '.';
    this.#failure ??= new KlammError('KLAMM_DISCONNECTED', `The connection to ${this.#where} has closed${reason}`);
    this.#socket.close();
    for (const { timer, reject } of this.#calls.splice(0)) {
      timer.cancel();
      reject(this.#failure);
    }
  }

  #call<A extends Api, T>(
    api: A,
    version: number,
    body: RequestBodyOf<A>,
    heldMs: number,
    read: (frame: Buffer) => T,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      const { clock, clientId, timeoutMs } = this.#options;
      const correlationId = (this.#correlationId + 1) | 0;
      this.#correlationId = correlationId;
      const frame = encodeRequest(api, version, body, correlationId, clientId);
      const timer = clock.after(timeoutMs + heldMs, () =>
        this.close(`${api.name} had no response within ${timeoutMs} ms.`),
      );
      this.#calls.push({ correlationId, timer, reject, take: (response) => resolve(read(response)) });
      this.#socket.write(frame);
    });
  }

  #take(frame: Buffer): void {
    const [call] = this.#calls;
    if (call?.correlationId !== frame.readInt32BE(0)) throw new Error('it answered a request that was not due.');
    call.timer.cancel();
    call.take(frame);
    this.#calls.shift();
  }
}
