import type { BrokerConfig } from '../config/broker-config.ts';
import type { Mechanism } from '../config/definitions/security.ts';
import type { SaslConfig } from '../config/security-config.ts';
import { KlammError } from '../platform/errors.ts';
import { type Clock, sleep, type Timer } from '../platform/time/clock.ts';
import type { Api, ResponseOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { beginExchange, type Exchange, type Verifiers } from '../security/sasl/server.ts';

export interface AuthenticatorContext {
  readonly config: BrokerConfig;
  readonly machine: { readonly clock: Clock };
}

export interface AuthenticatorEvents {
  /** The client has proved who it is, for the first time or again. */
  onSuccess(user: string): void;
  /** The connection should take no more requests, and close once the responses so far are sent. */
  onFailure(cause: KlammError): void;
  onTimeout(cause: KlammError): void;
}

export const OUT_OF_TURN = {
  errorCode: ErrorCode.ILLEGAL_SASL_STATE,
  errorMessage: 'SaslAuthenticate request received after successful authentication',
};

function failure(message: string): KlammError {
  return new KlammError('KLAMM_AUTHENTICATION_FAILED', message);
}

/** The state of SASL on one connection: a handshake names the mechanism, and an exchange proves the user. */
export class Authenticator {
  readonly #config: SaslConfig;
  readonly #verifiers: Verifiers;
  readonly #broker: AuthenticatorContext;
  readonly #events: AuthenticatorEvents;
  #attempt: { mechanism: Mechanism; exchange: Exchange; isBare: boolean } | undefined;
  #session: { user: string; mechanism: Mechanism; endMs: number } | undefined;
  #deadline: Timer | undefined;

  constructor(config: SaslConfig, verifiers: Verifiers, broker: AuthenticatorContext, events: AuthenticatorEvents) {
    this.#config = config;
    this.#verifiers = verifiers;
    this.#broker = broker;
    this.#events = events;
    this.#startDeadline();
  }

  /** After version 0 of the handshake, messages come and go as frames with no header. */
  get wantsBareMessage(): boolean {
    return this.#attempt?.isBare === true;
  }

  /** Throws unless a request of this type may be read now. */
  admit(api: Api): void {
    const session = this.#session;
    if (this.#attempt) {
      if (api !== SaslAuthenticate) throw failure(`${api.name} came in the middle of an authentication.`);
    } else if (!session) {
      if (api === SaslHandshake || api === ApiVersions) return;
      throw failure(`${api.name} came before authentication. Check the client's security.protocol.`);
    } else if (api !== SaslHandshake && this.#broker.machine.clock.monotonicMs() > session.endMs) {
      const limit = session.mechanism === 'OAUTHBEARER' ? "its token's life or " : '';
      throw failure(`${session.user} did not re-authenticate within ${limit}connections.max.reauth.ms.`);
    }
  }

  handshake(name: string, version: number): ResponseOf<typeof SaslHandshake> {
    const session = this.#session;
    if (session?.endMs === Infinity) return { errorCode: ErrorCode.ILLEGAL_SASL_STATE };
    const mechanisms = [...this.#config.mechanisms.keys()];
    const mechanism = mechanisms.find((each) => each === name);
    if (!mechanism) {
      this.#events.onFailure(
        failure(`The client asked for the mechanism ${name}, which is not in sasl.enabled.mechanisms.`),
      );
      return { errorCode: ErrorCode.UNSUPPORTED_SASL_MECHANISM, mechanisms };
    }
    const rejection = `SASL mechanism '${name}' requested by client is not supported for re-authentication of mechanism '${session?.mechanism}'`;
    const exchange: Exchange =
      session && session.mechanism !== mechanism
        ? () => ({ rejection })
        : beginExchange(mechanism, this.#config, this.#verifiers);
    this.#attempt = { mechanism, exchange, isBare: version === 0 };
    if (session) this.#startDeadline();
    return { mechanisms };
  }

  /** The message is not borrowed beyond the call. */
  async authenticate(message: Buffer): Promise<ResponseOf<typeof SaslAuthenticate>> {
    if (!this.#attempt) return OUT_OF_TURN;
    const { mechanism, exchange } = this.#attempt;
    const before = this.#session?.user;
    const step = await exchange(message.toString());
    if ('rejection' in step) {
      const during = before === undefined ? 'authentication' : 're-authentication';
      const wrong = `Authentication failed during ${during} due to invalid credentials with SASL mechanism ${mechanism}`;
      return this.#reject(step.rejection ?? wrong);
    }
    const { user, reply, credentialLeftMs = Infinity } = step;
    if (user === undefined) return { authBytes: Buffer.from(reply) };
    if (before !== undefined && before !== user) {
      return this.#reject(`Cannot change principals during re-authentication from User.${before}: User.${user}`);
    }
    const lifetimeMs = Math.min(this.#config.mechanisms.get(mechanism) || Infinity, credentialLeftMs);
    const endMs = this.#broker.machine.clock.monotonicMs() + lifetimeMs;
    const sessionLifetimeMs = lifetimeMs > Number.MAX_SAFE_INTEGER ? 0 : Math.max(0, lifetimeMs);
    this.#session = { user, mechanism, endMs };
    this.#attempt = undefined;
    this.end();
    this.#events.onSuccess(user);
    return { authBytes: Buffer.from(reply), sessionLifetimeMs };
  }

  end(): void {
    this.#deadline?.cancel();
  }

  async #reject(errorMessage: string): Promise<ResponseOf<typeof SaslAuthenticate>> {
    const { machine, config } = this.#broker;
    this.#events.onFailure(failure(errorMessage));
    await sleep(machine.clock, config.security.failureDelayMs);
    return { errorCode: ErrorCode.SASL_AUTHENTICATION_FAILED, errorMessage };
  }

  #startDeadline(): void {
    const { machine, config } = this.#broker;
    const { authenticationTimeoutMs } = config.security;
    this.#deadline = machine.clock.after(authenticationTimeoutMs, () => {
      this.#events.onTimeout(failure(`The client did not authenticate within ${authenticationTimeoutMs} ms.`));
    });
  }
}
