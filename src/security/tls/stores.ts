import type { KeyObject, X509Certificate } from 'node:crypto';
import type { KeyStoreConfig } from '../../config/security-config.ts';
import { readRegularFile } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { nodeCrypto } from '../../platform/lazy.ts';
import type { TlsIdentity, TlsOptions } from '../../platform/net/network.ts';
import { decryptKey, parseAsn1 } from './password-ciphers.ts';
import { badStore, pemOf, type StoreContent, type StoreFile } from './store-content.ts';
import { readJks, readPkcs12 } from './store-formats.ts';

const MAX_STORE_BYTES = 1024 * 1024;
const JAVA_FORMATS: Readonly<Record<string, string>> = { feedfeed: 'JKS', cececece: 'JCEKS' };
const DER_SEQUENCE = 0x30;

export interface StoreFiles {
  readonly keyStore: Buffer | undefined;
  readonly trustStore: Buffer | undefined;
}

export function readStoreFiles({ keyStorePath, trustStorePath }: KeyStoreConfig): StoreFiles {
  const read = (path: string | undefined): Buffer | undefined =>
    path === undefined ? undefined : readRegularFile(path, MAX_STORE_BYTES);
  return { keyStore: read(keyStorePath), trustStore: read(trustStorePath) };
}

function contentOfPem(text: string): StoreContent {
  return { keys: pemBlocks(text, 'PRIVATE KEY'), certificates: pemBlocks(text, 'CERTIFICATE') };
}

function contentOf(file: StoreFile): StoreContent {
  const { role, path, bytes } = file;
  const format = JAVA_FORMATS[bytes.toString('hex', 0, 4)];
  if (!format && bytes.includes('-----BEGIN ')) return contentOfPem(bytes.toString('latin1'));
  if (!format && bytes[0] !== DER_SEQUENCE) {
    const cause = bytes.length === 0 ? 'is empty' : 'is neither PEM nor PKCS#12 nor JKS';
    throw badStore(`${path} ${cause}. Check ssl.${role}.location.`);
  }
  try {
    return format ? readJks(file, format) : readPkcs12(file);
  } catch (error) {
    if (error instanceof KlammError) throw error;
    throw badStore(`${path} is damaged, cut short, or no ${format ?? 'PKCS#12'} store. Check ssl.${role}.location.`);
  }
}

function certificatesIn(where: string, { certificates }: StoreContent): X509Certificate[] {
  if (certificates.length === 0) throw badStore(`${where} holds no certificate.`);
  try {
    return certificates.map((pem) => new (nodeCrypto().X509Certificate)(pem));
  } catch {
    throw badStore(`${where} holds a damaged certificate.`);
  }
}

function openKey(where: string, key: string, passphrase = ''): KeyObject {
  const { createPrivateKey } = nodeCrypto();
  try {
    try {
      return createPrivateKey({ key, passphrase });
    } catch (error) {
      // OpenSSL fails in the same way for a wrong password as for a cipher that it has dropped.
      const body = /-----BEGIN ENCRYPTED PRIVATE KEY-----([^-]*)/.exec(key)?.[1];
      if (body === undefined) throw error;
      return createPrivateKey(decryptKey(where, parseAsn1(Buffer.from(body, 'base64')), [passphrase]));
    }
  } catch (error) {
    if (error instanceof KlammError) throw error;
    const advice = key.includes('Proc-Type:') ? 'It is encrypted, so check ssl.key.password' : 'It is damaged';
    throw badStore(`The private key in ${where} does not open. ${advice}.`);
  }
}

/** A handshake chooses among keys by their algorithm alone. */
function keysIn(where: string, content: StoreContent, passphrase: string | undefined): KeyObject[] {
  const all = content.keys.map((key) => openKey(where, key, passphrase));
  if (all.length === 0) throw badStore(`${where} holds no private key. A PEM file needs the key beside the chain.`);
  const keys = all.filter(({ asymmetricKeyType }) => asymmetricKeyType !== 'dsa');
  if (keys.length === 0) {
    throw badStore(`${where} holds a DSA key, which TLS no longer uses. Make another, with keytool -keyalg RSA.`);
  }
  if (new Set(keys.map(({ asymmetricKeyType }) => asymmetricKeyType)).size === keys.length) return keys;
  throw badStore(`${where} holds several private keys of one algorithm. Leave only the one to use.`);
}

function identityOf(where: string, key: KeyObject, certificates: readonly X509Certificate[]): TlsIdentity {
  const own = certificates.find((certificate) => certificate.checkPrivateKey(key));
  if (!own) throw badStore(`No certificate in ${where} belongs to its private key.`);
  // A store keeps no order, and may hold certificates that are not of this chain.
  const chain = new Set([own]);
  for (const link of chain) {
    const issuer = certificates.find((each) => link.checkIssued(each));
    if (issuer) chain.add(issuer);
  }
  return { key: key.export({ type: 'pkcs8', format: 'pem' }).toString(), chain: [...chain].map(String) };
}

function identitiesOf(config: KeyStoreConfig, bytes: Buffer | undefined): TlsIdentity[] {
  const { keyStorePath, keyStorePassword: password, keyPassword, keyPem, chainPem } = config;
  const isInline = keyPem !== undefined || chainPem !== undefined;
  if (isInline && bytes) throw badStore('Both ssl.keystore.location and a key in PEM are set. Keep one of them.');
  if (!isInline && !bytes) return [];
  const where = keyStorePath ?? 'ssl.keystore.key with ssl.keystore.certificate.chain';
  const content = bytes
    ? contentOf({ role: 'keystore', path: where, bytes, password, keyPassword })
    : contentOfPem(`${keyPem ?? ''}\n${chainPem ?? ''}`);
  const keys = keysIn(where, content, keyPassword);
  const certificates = certificatesIn(where, content);
  return keys.map((key) => identityOf(where, key, certificates));
}

function trustedIn(config: KeyStoreConfig, file: Buffer | undefined): string[] | undefined {
  const { trustStorePath: path = '', trustStorePassword: password, trustedPem } = config;
  if (trustedPem !== undefined) {
    if (file) throw badStore('Both ssl.truststore.location and ssl.truststore.certificates are set. Keep one of them.');
    return certificatesIn('ssl.truststore.certificates', contentOfPem(trustedPem)).map(String);
  }
  const content = file && contentOf({ role: 'truststore', path, bytes: file, password, keyPassword: undefined });
  return content && certificatesIn(path, content).map(String);
}

/** No error repeats a password or any of a store's content. */
export function openStores(config: KeyStoreConfig, files = readStoreFiles(config)): TlsOptions {
  const [first, ...otherIdentities] = identitiesOf(config, files.keyStore);
  return { ...first, otherIdentities, trusted: trustedIn(config, files.trustStore) };
}

const BLOCK = /-----BEGIN ([A-Z\d ]+)-----([\s\S]*?)-----END \1-----/g;

/** Finds PEM blocks by the end of their label. A properties file may have turned their line breaks into spaces. */
function pemBlocks(text: string, labelEnd: 'CERTIFICATE' | 'PRIVATE KEY'): string[] {
  return [...text.matchAll(BLOCK)].flatMap(([whole, label = '', body = '']) => {
    if (!label.endsWith(labelEnd)) return [];
    // OpenSSL's older encryption has headers before the base64.
    if (body.includes('Proc-Type:')) return `${whole}\n`;
    return pemOf(label, Buffer.from(body.replaceAll('\\n', ''), 'base64'));
  });
}
