import { Semaphore } from '../../platform/semaphore.ts';
import { type Credential, hash, hmac, isSame, keysOf, newNonce, SCRAM, saltPassword, scramWithCode } from './scram.ts';

/** A user's credentials, by the mechanism's code. */
export type FindUser = (name: string) => ReadonlyMap<number, Credential> | undefined;

const MAX_WAITING_CHECKS = 1000;
const QUICK = SCRAM['SCRAM-SHA-256'];

export function isSamePassword(a: string, b: string): boolean {
  return isSame(hash(QUICK, a), hash(QUICK, b));
}

/** Checks passwords that come in the clear, by PLAIN or over HTTP, against what SCRAM has stored. */
export class Passwords {
  readonly find: FindUser;
  /** One at a time, so that guesses cannot take the threads that sync logs. */
  readonly #hashing = new Semaphore(1);
  #waitingCount = 0;
  /** A quick digest of the password that was right for a credential. A change of password replaces the credential. */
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
          // It may have been changed or deleted during the wait.
          return this.find(name)?.get(code) === credential;
        }
        return false;
      })
      .finally(() => this.#waitingCount--);
  }
}
