// The ciphers with which stores protect their content by a password. OpenSSL 3 has dropped the older ones, and
// node-forge knows few and misreads a password that is not ASCII.

import type forge from 'node-forge';
import { lazy, loadPackage, nodeCrypto } from '../../platform/lazy.ts';
import { badStore, pemOf } from './store-content.ts';

export type Asn1 = forge.asn1.Asn1;

const forgeOf = lazy(() => loadPackage<typeof forge>('node-forge'));

/** A store is opened on the broker's own thread. */
const MAX_ITERATIONS = 1_000_000;
const SHA1_BYTES = 20;

// These throw a plain error if a value has another shape, which the caller reports as damage.

export const parseAsn1 = (bytes: Buffer): Asn1 =>
  // The types lack the options. Without them, a bit string that looks like ASN.1 is not written back as it was.
  forgeOf().asn1.fromDer(bytes.toString('binary'), {
    parseAllBytes: false,
    strict: true,
    decodeBitStrings: false,
  } as never);
export const derOf = (value: Asn1): Buffer => Buffer.from(forgeOf().asn1.toDer(value).getBytes(), 'binary');

export function partsOf(value: Asn1 | undefined): Asn1[] {
  if (!Array.isArray(value?.value)) throw new Error('A sequence is missing.');
  return value.value;
}

/** BER may split a string of bytes into pieces. */
export function octetsOf(value: Asn1 | undefined): Buffer {
  return typeof value?.value === 'string'
    ? Buffer.from(value.value, 'binary')
    : Buffer.concat(partsOf(value).map(octetsOf));
}

export const oidOf = (value: Asn1 | undefined): string => forgeOf().asn1.derToOid(octetsOf(value).toString('binary'));

function iterationsOf(where: string, value: Asn1 | undefined): number {
  const count = value ? Number.parseInt(octetsOf(value).toString('hex'), 16) : 1;
  if (count >= 1 && count <= MAX_ITERATIONS) return count;
  throw badStore(
    `${where} hashes its password ${count} times, and Klamm takes 1 to ${MAX_ITERATIONS}. Export it anew.`,
  );
}

function unknownCipher(where: string, oid: string): Error {
  return badStore(`${where} is protected by an algorithm that Klamm lacks (${oid}). Export it anew, with AES.`);
}

function digest(algorithm: string, ...parts: Buffer[]): Buffer {
  return nodeCrypto().createHash(algorithm).update(Buffer.concat(parts)).digest();
}

/** Java's own formats take a password as UTF-16, with the high byte first. */
export const wideBytesOf = (password: string): Buffer => Buffer.from(password, 'utf16le').swap16();

/** A wrong key nearly always leaves bad padding. */
function cbc(cipher: string, key: Buffer, iv: Buffer, data: Buffer): Buffer | undefined {
  // Triple DES with one key is DES, which OpenSSL no longer offers by its name.
  const fullKey = cipher === 'des-ede3-cbc' ? Buffer.alloc(24, key) : key;
  const decipher = nodeCrypto().createDecipheriv(cipher, fullKey, iv);
  try {
    return Buffer.concat([decipher.update(data), decipher.final()]);
  } catch {
    return undefined;
  }
}

const PBKDF2 = '1.2.840.113549.1.5.12';
const PBKDF2_DIGESTS: Readonly<Record<string, string>> = {
  '1.2.840.113549.2.7': 'sha1',
  '1.2.840.113549.2.8': 'sha224',
  '1.2.840.113549.2.9': 'sha256',
  '1.2.840.113549.2.10': 'sha384',
  '1.2.840.113549.2.11': 'sha512',
};
const PBES2_CIPHERS: Readonly<Record<string, readonly [name: string, keyBytes: number]>> = {
  '2.16.840.1.101.3.4.1.2': ['aes-128-cbc', 16],
  '2.16.840.1.101.3.4.1.22': ['aes-192-cbc', 24],
  '2.16.840.1.101.3.4.1.42': ['aes-256-cbc', 32],
  '1.2.840.113549.3.7': ['des-ede3-cbc', 24],
  '1.3.14.3.2.7': ['des-ede3-cbc', 8],
};

/** Returns undefined if the password is wrong. */
type Scheme = (where: string, parameters: Asn1 | undefined, data: Buffer, password: string) => Buffer | undefined;

/** This is RFC 8018's second scheme, the default of Java and OpenSSL today. */
const pbes2: Scheme = (where, parameters, data, password) => {
  const [[derivation, inputs] = [], [cipherId, iv] = []] = partsOf(parameters).map(partsOf);
  if (oidOf(derivation) !== PBKDF2) throw unknownCipher(where, oidOf(derivation));
  const [salt, count, ...rest] = partsOf(inputs);
  const mac = rest.find(({ constructed }) => constructed);
  const hash = mac ? PBKDF2_DIGESTS[oidOf(partsOf(mac)[0])] : 'sha1';
  const cipher = PBES2_CIPHERS[oidOf(cipherId)];
  if (!hash || !cipher) throw unknownCipher(where, oidOf(hash ? cipherId : partsOf(mac)[0]));
  const key = nodeCrypto().pbkdf2Sync(password, octetsOf(salt), iterationsOf(where, count), cipher[1], hash);
  return cbc(cipher[0], key, octetsOf(iv), data);
};

/** This is RFC 8018's first scheme, with DES. */
function pbes1(hash: string): Scheme {
  return (where, parameters, data, password) => {
    const [salt, count] = partsOf(parameters);
    let derived: Buffer = Buffer.concat([Buffer.from(password), octetsOf(salt)]);
    for (let left = iterationsOf(where, count); left > 0; left--) derived = digest(hash, derived);
    return cbc('des-ede3-cbc', derived.subarray(0, 8), derived.subarray(8, 16), data);
  };
}

type Pkcs12Digest = 'sha1' | 'sha256' | 'sha384' | 'sha512' | 'md5';
const Purpose = { key: 1, iv: 2, mac: 3 } as const;

/** This is the derivation of RFC 7292, appendix B. */
function pkcs12Key(password: string, salt: Buffer, count: number, purpose: number, size: number, hash: Pkcs12Digest) {
  const { pkcs12, util, md } = forgeOf();
  const saltBuffer = util.createBuffer(salt.toString('binary'));
  const key = pkcs12.generateKey(password, saltBuffer, purpose, count, size, md[hash].create());
  return Buffer.from(key.getBytes(), 'binary');
}

function pkcs12Scheme(cipher: 'des-ede3-cbc' | 'rc2', keyBytes: number): Scheme {
  return (where, parameters, data, password) => {
    const [salt, count] = partsOf(parameters);
    const derive = (purpose: number, size: number): Buffer =>
      pkcs12Key(password, octetsOf(salt), iterationsOf(where, count), purpose, size, 'sha1');
    const [key, iv] = [derive(Purpose.key, keyBytes), derive(Purpose.iv, 8)];
    if (cipher !== 'rc2') return cbc(cipher, key, iv, data);
    const { rc2, util } = forgeOf();
    const decipher = rc2.createDecryptionCipher(key.toString('binary'), keyBytes * 8);
    decipher.start(iv.toString('binary'));
    decipher.update(util.createBuffer(data.toString('binary')));
    return decipher.finish() ? Buffer.from(decipher.output.getBytes(), 'binary') : undefined;
  };
}

/** A JKS key is a salt, the key under a stream of chained SHA-1 digests, and a digest of the key. */
const jksScheme: Scheme = (_where, _parameters, data, password) => {
  const secret = wideBytesOf(password);
  const key = Buffer.from(data.subarray(SHA1_BYTES, -SHA1_BYTES));
  let stream = data.subarray(0, SHA1_BYTES);
  for (let at = 0; at < key.length; at++) {
    if (at % SHA1_BYTES === 0) stream = digest('sha1', secret, stream);
    key.writeUInt8(key.readUInt8(at) ^ stream.readUInt8(at % SHA1_BYTES), at);
  }
  return digest('sha1', secret, key).equals(data.subarray(-SHA1_BYTES)) ? key : undefined;
};

/** A JCEKS key is under triple DES. Each half of the salt gives half of its key and vector. */
const jceksScheme: Scheme = (where, parameters, data, password) => {
  const [salt, count] = partsOf(parameters);
  const halves = [0, 4].map((start) => {
    let derived = octetsOf(salt).subarray(start, start + 4);
    for (let left = iterationsOf(where, count); left > 0; left--)
      derived = digest('md5', derived, Buffer.from(password));
    return derived;
  });
  const derived = Buffer.concat(halves);
  return cbc('des-ede3-cbc', derived.subarray(0, 24), derived.subarray(24), data);
};

const SCHEMES: Readonly<Record<string, Scheme>> = {
  '1.2.840.113549.1.5.13': pbes2,
  '1.2.840.113549.1.5.3': pbes1('md5'),
  '1.2.840.113549.1.5.10': pbes1('sha1'),
  '1.2.840.113549.1.12.1.3': pkcs12Scheme('des-ede3-cbc', 24),
  '1.2.840.113549.1.12.1.4': pkcs12Scheme('des-ede3-cbc', 16),
  '1.2.840.113549.1.12.1.5': pkcs12Scheme('rc2', 16),
  '1.2.840.113549.1.12.1.6': pkcs12Scheme('rc2', 5),
  '1.3.6.1.4.1.42.2.17.1.1': jksScheme,
  '1.3.6.1.4.1.42.2.19.1': jceksScheme,
};

/** Returns the value that the data holds, or undefined if the password is wrong. */
export function decrypt(where: string, algorithm: Asn1 | undefined, data: Buffer, password: string): Asn1 | undefined {
  const [id, parameters] = partsOf(algorithm);
  const scheme = SCHEMES[oidOf(id)];
  if (!scheme) throw unknownCipher(where, oidOf(id));
  const plain = scheme(where, parameters, data, password);
  try {
    const value = plain && parseAsn1(plain);
    return value?.type === forgeOf().asn1.Type.SEQUENCE ? value : undefined;
  } catch {
    // One wrong password in 256 leaves good padding.
    return undefined;
  }
}

/** Opens PKCS#8's EncryptedPrivateKeyInfo with the first password that fits, and returns the key in PEM. */
export function decryptKey(where: string, info: Asn1 | undefined, passwords: readonly (string | undefined)[]): string {
  const [algorithm, data] = partsOf(info);
  for (const password of new Set([...passwords.filter((each) => each !== undefined), ''])) {
    const key = decrypt(where, algorithm, octetsOf(data), password);
    if (key) return pemOf('PRIVATE KEY', derOf(key));
  }
  throw badStore(`The private key in ${where} does not open. It has a password of its own, so check ssl.key.password.`);
}

const MAC_DIGESTS: Readonly<Record<string, Pkcs12Digest>> = {
  '1.3.14.3.2.26': 'sha1',
  '2.16.840.1.101.3.4.2.1': 'sha256',
  '2.16.840.1.101.3.4.2.2': 'sha384',
  '2.16.840.1.101.3.4.2.3': 'sha512',
  '1.2.840.113549.2.5': 'md5',
};

/** Checks the MacData of a PKCS#12 file. */
export function isMacRight(where: string, macData: Asn1, content: Buffer, password: string): boolean {
  const [digestInfo, salt, count] = partsOf(macData);
  const [algorithm, mac] = partsOf(digestInfo);
  const oid = oidOf(partsOf(algorithm)[0]);
  const hash = MAC_DIGESTS[oid];
  if (!hash) throw unknownCipher(where, oid);
  const key = pkcs12Key(password, octetsOf(salt), iterationsOf(where, count), Purpose.mac, digest(hash).length, hash);
  return nodeCrypto().createHmac(hash, key).update(content).digest().equals(octetsOf(mac));
}
