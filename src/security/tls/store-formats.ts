// The two binary formats of stores. Both readers throw a plain error for a file that is damaged.

import { nodeCrypto } from '../../platform/lazy.ts';
import {
  type Asn1,
  decrypt,
  decryptKey,
  derOf,
  isMacRight,
  octetsOf,
  oidOf,
  parseAsn1,
  partsOf,
  wideBytesOf,
} from './password-ciphers.ts';
import { badStore, pemOf, type StoreContent, type StoreFile } from './store-content.ts';

function wrongPassword({ role, path, password }: StoreFile, format: string): Error {
  const advice = password === undefined ? 'It is not set, and the store needs it' : 'Check the password, and the file';
  return badStore(`${path} does not open as ${format} with ssl.${role}.password. ${advice}.`);
}

// JKS and JCEKS, with big-endian numbers. A text has a length (2), and bytes have a length (4).
//
//   magic (4), version (4), count (4), the entries, SHA-1 of the password, a fixed phrase and all that came before
//   entry: tag (4), alias (text), date (8), and by its tag
//     1: an encrypted key (bytes), count (4), certificates      2: a certificate      3: a serialized Java object
//   certificate: from version 2 its type (text), then its DER (bytes)

const Tag = { key: 1, certificate: 2, secret: 3 } as const;
const DIGEST_BYTES = 20;
const PHRASE = 'Mighty Aphrodite';

export function readJks(file: StoreFile, format: string): StoreContent {
  const { role, path, password, keyPassword } = file;
  const body = file.bytes.subarray(0, -DIGEST_BYTES);
  let at = 4;
  const take = (size: number): Buffer => {
    if (at + size > body.length) throw new Error('The store ends early.');
    at += size;
    return body.subarray(at - size, at);
  };
  const int = (): number => take(4).readUInt32BE();
  const skipText = (): Buffer => take(take(2).readUInt16BE());
  const version = int();
  const certificate = (): string => {
    if (version > 1) skipText();
    return pemOf('CERTIFICATE', take(int()));
  };

  const encryptedKeys: Buffer[] = [];
  const certificates: string[] = [];
  for (let left = int(); left > 0; left--) {
    const tag = int();
    skipText();
    take(8);
    if (tag === Tag.certificate) certificates.push(certificate());
    else if (tag === Tag.key) {
      encryptedKeys.push(take(int()));
      const chain: string[] = [];
      for (let links = int(); links > 0; links--) chain.push(certificate());
      // Java trusts a key's own certificate, and not those that signed it.
      certificates.push(...(role === 'keystore' ? chain : chain.slice(0, 1)));
    } else if (tag === Tag.secret) {
      const advice = `Convert it: keytool -importkeystore -srckeystore ${path} -srcstoretype ${format} -destkeystore new.p12`;
      throw badStore(`${path} holds a secret key as a Java object, which only Java reads. ${advice}`);
    } else throw new Error('An entry has an unknown tag.');
  }
  // As in Java, a store is not checked without a password.
  if (password !== undefined) {
    const digest = nodeCrypto().createHash('sha1').update(wideBytesOf(password)).update(PHRASE).update(body).digest();
    if (!digest.equals(file.bytes.subarray(-DIGEST_BYTES))) throw wrongPassword(file, format);
  } else if (role === 'keystore' && keyPassword === undefined) throw wrongPassword(file, format);
  const wanted = role === 'keystore' ? encryptedKeys : [];
  return { keys: wanted.map((key) => decryptKey(path, parseAsn1(key), [keyPassword, password])), certificates };
}

// PKCS#12 (RFC 7292) is a list of safes, each plain or encrypted, with bags in them, and a MAC over the list. Node opens
// one only if it has a key and a modern cipher, and then trusts every certificate in it.

const PLAIN_SAFE = '1.2.840.113549.1.7.1';
const BAG = '1.2.840.113549.1.12.10.1';
const Bag = { key: `${BAG}.1`, encryptedKey: `${BAG}.2`, certificate: `${BAG}.3` } as const;

/** Reads a pair of a type and a value in an explicit tag. */
function typed(pair: Asn1 | undefined): { type: string; value: Asn1 | undefined } {
  const [type, wrapped] = partsOf(pair);
  return { type: oidOf(type), value: partsOf(wrapped)[0] };
}

export function readPkcs12(file: StoreFile): StoreContent {
  const { role, path, password, keyPassword } = file;
  const [, safes, macData] = partsOf(parseAsn1(file.bytes));
  const content = octetsOf(typed(safes).value);
  // As in Java, a store is not checked without a password.
  if (macData && password !== undefined && !isMacRight(path, macData, content, password)) {
    throw wrongPassword(file, 'PKCS#12');
  }
  const bags = partsOf(parseAsn1(content)).flatMap((safe) => {
    const { type, value } = typed(safe);
    if (type === PLAIN_SAFE) return partsOf(parseAsn1(octetsOf(value)));
    const [, algorithm, data] = partsOf(partsOf(value)[1]);
    const opened = decrypt(path, algorithm, octetsOf(data), password ?? '');
    if (!opened) throw wrongPassword(file, 'PKCS#12');
    return partsOf(opened);
  });
  const keys: string[] = [];
  const certificates: string[] = [];
  // Other bags, such as those of secret keys, are of no use to TLS.
  for (const { type, value } of bags.map(typed)) {
    if (type === Bag.certificate) certificates.push(pemOf('CERTIFICATE', octetsOf(typed(value).value)));
    else if (role === 'truststore' || !value) continue;
    else if (type === Bag.key) keys.push(pemOf('PRIVATE KEY', derOf(value)));
    else if (type === Bag.encryptedKey) keys.push(decryptKey(path, value, [keyPassword, password]));
  }
  return { keys, certificates };
}
