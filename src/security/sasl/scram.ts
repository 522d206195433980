// The arithmetic of SCRAM (RFC 5802). As in Kafka, names and passwords are taken as they are, without SASLprep.
import { nodeCrypto } from '../../platform/lazy.ts';

/** `code` is the mechanism's number on the wire and in the metadata. */
export const SCRAM = {
  'SCRAM-SHA-256': { code: 1, digest: 'sha256', keyBytes: 32 },
  'SCRAM-SHA-512': { code: 2, digest: 'sha512', keyBytes: 64 },
} as const;

export type Scram = (typeof SCRAM)[keyof typeof SCRAM];

export const MIN_ITERATIONS = 4096;
export const MAX_ITERATIONS = 16_384;
export const SALT_BYTES = 24;
const NONCE_BYTES = 24;

/** What a broker keeps of a password. */
export interface Credential {
  readonly salt: Buffer;
  readonly iterations: number;
  readonly storedKey: Buffer;
  readonly serverKey: Buffer;
}

export function scramWithCode(code: number): Scram | undefined {
  return Object.values(SCRAM).find((scram) => scram.code === code);
}

export function hash({ digest }: Scram, bytes: Buffer | string): Buffer {
  return nodeCrypto().createHash(digest).update(bytes).digest();
}

export function hmac({ digest }: Scram, key: Buffer, text: string): Buffer {
  return nodeCrypto().createHmac(digest, key).update(text).digest();
}

export function xor(a: Buffer, b: Buffer): Buffer {
  return Buffer.from(a.map((byte, at) => byte ^ (b[at] ?? 0)));
}

/** Compares in constant time, which does not reveal where the buffers differ. */
export function isSame(a: Buffer, b: Buffer): boolean {
  return a.length === b.length && nodeCrypto().timingSafeEqual(a, b);
}

export function newNonce(): string {
  return nodeCrypto().randomBytes(NONCE_BYTES).toString('hex');
}

/** Salting takes milliseconds by design, so it runs on Node's thread pool. */
export function saltPassword(scram: Scram, password: string, salt: Buffer, iterations: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    nodeCrypto().pbkdf2(password, salt, iterations, scram.keyBytes, scram.digest, (error, key) =>
      error ? reject(error) : resolve(key),
    );
  });
}

export function keysOf(scram: Scram, salted: Buffer): { clientKey: Buffer; storedKey: Buffer; serverKey: Buffer } {
  const clientKey = hmac(scram, salted, 'Client Key');
  return { clientKey, storedKey: hash(scram, clientKey), serverKey: hmac(scram, salted, 'Server Key') };
}
