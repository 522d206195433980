// This is the broker's side of each SASL mechanism. The messages are Kafka's, since clients show them and tests look
// for them.

import type { Mechanism } from '../../config/definitions/security.ts';
import type { SaslConfig } from '../../config/security-config.ts';
import { assert } from '../../platform/errors.ts';
import type { Logger } from '../../platform/logger.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { TOKEN } from '../oauth/login.ts';
import type { TokenValidator } from '../oauth/validator.ts';
import {
  type Credential,
  hash,
  hmac,
  isSame,
  keysOf,
  MIN_ITERATIONS,
  newNonce,
  SCRAM,
  type Scram,
  saltPassword,
  scramWithCode,
  xor,
} from './scram.ts';

/** A step with a user is a success. A rejection without a message says only that the credentials are wrong. */
export type Step = { reply: string; user?: string; credentialLeftMs?: number } | { rejection: string | undefined };

export type Exchange = (message: string) => Step | Promise<Step>;

const WRONG: Step = { rejection: undefined };
const OTHER_IDENTITY: Step = {
  rejection: 'Authentication failed: Client requested an authorization id that is different from username',
};
const NAME = '(?:[^\\0,=]|=2C|=3D)+';
const CLIENT_FIRST = new RegExp(`^(n,(?:a=(${NAME}))?,)(n=(${NAME}),r=([\\x21-\\x2b\\x2d-\\x7e]+)(,.*)?)$`, 's');
const CLIENT_FINAL = /^(c=([^,]*),r=([^,]+)(?:,.*)?),p=([A-Za-z\d+/=]+)$/s;

const unescaped = (name: string): string => name.replace(/=2C|=3D/g, (code) => (code === '=2C' ? ',' : '='));

function plain({ plainUsers }: SaslConfig, passwords: Passwords): Exchange {
  return async (message) => {
    const parts = message.split('\0', 4);
    const [identity, user = '', password = ''] = parts;
    if (parts.length !== 3) return { rejection: `Invalid SASL/PLAIN response: expected 3 tokens, got ${parts.length}` };
    if (user === '') return { rejection: 'Authentication failed: username not specified' };
    if (password === '') return { rejection: 'Authentication failed: password not specified' };
    // A listener with users of its own admits no others.
    const isRight =
      plainUsers.size > 0
        ? isSamePassword(password, plainUsers.get(user) ?? '')
        : await passwords.isRight(user, password);
    if (!isRight) return { rejection: 'Authentication failed: Invalid username or password' };
    return identity === '' || identity === user ? { reply: '', user } : OTHER_IDENTITY;
  };
}

function scramExchange(scram: Scram, passwords: Passwords): Exchange {
  const credentialOf = (user: string): Credential | undefined => passwords.find(user)?.get(scram.code);

  let next: Exchange = (message) => {
    const [, header = '', identity, bare, name = '', clientNonce, extensions = ''] = CLIENT_FIRST.exec(message) ?? [];
    const user = unescaped(name);
    const credential = bare === undefined ? undefined : credentialOf(user);
    const isToken = /,tokenauth=true(,|$)/i.test(extensions);
    if (!credential || credential.iterations < MIN_ITERATIONS || isToken) return WRONG;
    if (identity !== undefined && unescaped(identity) !== user) return OTHER_IDENTITY;
    const nonce = `${clientNonce}${newNonce()}`;
    const challenge = `r=${nonce},s=${credential.salt.toString('base64')},i=${credential.iterations}`;

    next = (final) => {
      const [, unproven, binding, echoed, proof = ''] = CLIENT_FINAL.exec(final) ?? [];
      // librdkafka before 2.6.1 repeats its own nonce in front. The proof still covers the broker's.
      const isEchoed = echoed === nonce || echoed === `${clientNonce}${nonce}`;
      // Some clients give the plain header here, whatever they began with.
      const isBound = binding === Buffer.from(header).toString('base64') || binding === 'biws';
      if (!isEchoed || !isBound || credentialOf(user) !== credential) return WRONG;
      const signed = `${bare},${challenge},${unproven}`;
      const clientKey = xor(Buffer.from(proof, 'base64'), hmac(scram, credential.storedKey, signed));
      if (!isSame(hash(scram, clientKey), credential.storedKey)) return WRONG;
      return { reply: `v=${hmac(scram, credential.serverKey, signed).toString('base64')}`, user };
    };
    return { reply: challenge };
  };
  return (message) => next(message);
}

const BEARER_HEADER = new RegExp(`^n,(?:a=(${NAME}))?,$`);
const BEARER = new RegExp(`^auth=bearer +(${TOKEN})$`, 'i');
const INVALID_TOKEN = '{"status":"invalid_token"}';

/** By RFC 7628, a bad token gets an error as a challenge, and the exchange fails once the client has acknowledged it. */
function bearer(validator: TokenValidator, logger: Logger): Exchange {
  let hasFailed = false;
  return async (message) => {
    if (hasFailed) return { rejection: INVALID_TOKEN };
    const [header = '', ...pairs] = message.split('\x01');
    const [isValid, identity] = BEARER_HEADER.exec(header) ?? [];
    // The other pairs are extensions, which only Java code would read.
    const [, token] = BEARER.exec(pairs.findLast((pair) => pair.startsWith('auth=')) ?? '') ?? [];
    if (!isValid || token === undefined || !message.endsWith('\x01\x01')) return WRONG;
    const verdict = await validator.validate(token);
    if ('fault' in verdict) {
      // Some clients hang up without the acknowledgement.
      logger.warn(`A token is rejected: ${verdict.fault}.`);
      hasFailed = true;
      return { reply: INVALID_TOKEN };
    }
    const { user, leftMs } = verdict;
    if (identity === undefined || unescaped(identity) === user) return { reply: '', user, credentialLeftMs: leftMs };
    return {
      rejection: `Authentication failed: Client requested an authorization id (${identity}) that is different from the token's principal name (${user})`,
    };
  };
}

/** What checks the credentials that come to one listener. */
export interface Verifiers {
  readonly passwords: Passwords;
  readonly tokens: TokenValidator | undefined;
  readonly logger: Logger;
}

export function beginExchange(mechanism: Mechanism, config: SaslConfig, verifiers: Verifiers): Exchange {
  const { passwords, tokens, logger } = verifiers;
  if (mechanism === 'OAUTHBEARER') {
    assert(tokens, 'a listener that offers OAUTHBEARER has a validator');
    return bearer(tokens, logger);
  }
  return mechanism === 'PLAIN' ? plain(config, passwords) : scramExchange(SCRAM[mechanism], passwords);
}

/** Returns a user's credentials by the mechanism's code. */
export type FindUser = (name: string) => ReadonlyMap<number, Credential> | undefined;

const MAX_WAITING_CHECKS = 1000;
const QUICK = SCRAM['SCRAM-SHA-256'];

export function isSamePassword(a: string, b: string): boolean {
  return isSame(hash(QUICK, a), hash(QUICK, b));
}

/** Checks passwords that come in the clear, by PLAIN or over HTTP, against what SCRAM has stored. */
export class Passwords {
  readonly find: FindUser;
  /** Passwords are hashed one at a time, so that guesses cannot occupy the threads that sync logs. */
  readonly #hashing = new Semaphore(1);
  #waitingCount = 0;
  /** This caches a digest of the password that matched each credential. A new password is a new credential. */
  readonly #proven = new WeakMap<Credential, Buffer>();
  #digestKey: Buffer | undefined;

  constructor(find: FindUser) {
    this.find = find;
  }

  async isRight(name: string, password: string): Promise<boolean> {
    this.#digestKey ??= Buffer.from(newNonce());
    const digest = hmac(QUICK, this.#digestKey, password);
    const credentials = [...(this.find(name) ?? [])];
    const isProven = (credential: Credential): boolean => isSame(this.#proven.get(credential) ?? Buffer.of(), digest);
    if (credentials.some(([, credential]) => isProven(credential))) return true;
    if (credentials.length === 0 || this.#waitingCount >= MAX_WAITING_CHECKS) return false;
    this.#waitingCount++;
    return this.#hashing
      .run(async () => {
        for (const [code, credential] of credentials) {
          const scram = scramWithCode(code);
          if (!scram) continue;
          if (!isProven(credential)) {
            const salted = await saltPassword(scram, password, credential.salt, credential.iterations);
            if (!isSame(keysOf(scram, salted).storedKey, credential.storedKey)) continue;
            this.#proven.set(credential, digest);
          }
          // The credential may have been changed or deleted during the wait.
          return this.find(name)?.get(code) === credential;
        }
        return false;
      })
      .finally(() => this.#waitingCount--);
  }
}
