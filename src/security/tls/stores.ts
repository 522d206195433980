import type { KeyObject, X509Certificate } from 'node:crypto';
import type forge from 'node-forge';
import type { KeyStoreConfig } from '../../config/security-config.ts';
import { readRegularFile } from '../../platform/disk/user-file.ts';
import { KlammError } from '../../platform/errors.ts';
import { loadPackage, nodeCrypto } from '../../platform/lazy.ts';
import type { TlsOptions } from '../../platform/net/network.ts';

const MAX_STORE_BYTES = 1024 * 1024;
const JAVA_FORMATS: Readonly<Record<string, string>> = { feedfeed: 'JKS', cececece: 'JCEKS' };
const DER_SEQUENCE = 0x30;

export interface StoreFiles {
  readonly keyStore: Buffer | undefined;
  readonly trustStore: Buffer | undefined;
}

export function badStore(message: string): KlammError {
  return new KlammError('KLAMM_BAD_TLS_STORE', message);
}

export function readStoreFiles({ keyStorePath, trustStorePath }: KeyStoreConfig): StoreFiles {
  const read = (path: string | undefined): Buffer | undefined =>
    path === undefined ? undefined : readRegularFile(path, MAX_STORE_BYTES);
  return { keyStore: read(keyStorePath), trustStore: read(trustStorePath) };
}

function contentOfPem(text: string): StoreContent {
  return { keys: pemBlocks(text, 'PRIVATE KEY'), certificates: pemBlocks(text, 'CERTIFICATE') };
}

function contentOf(store: 'keystore' | 'truststore', path: string, bytes: Buffer, password = ''): StoreContent {
  const format = JAVA_FORMATS[bytes.toString('hex', 0, 4)];
  if (format) {
    const converted = `${path.replace(/\.(jks|jceks)$/i, '')}.p12`;
    throw badStore(
      `${path} is a ${format} store, which only Java reads. Convert it, and name the new file in ssl.${store}.location: ` +
        `keytool -importkeystore -srckeystore ${path} -srcstoretype ${format} -destkeystore ${converted} -deststoretype PKCS12`,
    );
  }
  if (bytes.includes('-----BEGIN ')) return contentOfPem(bytes.toString('latin1'));
  if (bytes[0] !== DER_SEQUENCE) throw badStore(`${path} is neither PEM nor PKCS#12. Check ssl.${store}.location.`);
  try {
    return readPkcs12(bytes, password);
  } catch {
    throw badStore(`${path} does not open as PKCS#12 with ssl.${store}.password. Check the password, and the file.`);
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

function keyIn(where: string, { keys }: StoreContent, passphrase = ''): KeyObject {
  const [key, second] = keys;
  if (key === undefined) throw badStore(`${where} holds no private key. A PEM file needs the key beside the chain.`);
  if (second !== undefined) throw badStore(`${where} holds ${keys.length} private keys. Leave only the one to use.`);
  try {
    return nodeCrypto().createPrivateKey({ key, passphrase });
  } catch {
    throw badStore(`The private key in ${where} does not open. If it is encrypted, check ssl.key.password.`);
  }
}

function identityOf(config: KeyStoreConfig, file: Buffer | undefined): Pick<TlsOptions, 'key' | 'chain'> {
  const { keyStorePath, keyPem, chainPem } = config;
  const isInline = keyPem !== undefined || chainPem !== undefined;
  if (isInline && file) throw badStore('Both ssl.keystore.location and a key in PEM are set. Keep one of them.');
  if (!isInline && !file) return {};
  const where = keyStorePath ?? 'ssl.keystore.key with ssl.keystore.certificate.chain';
  const content = file
    ? contentOf('keystore', where, file, config.keyStorePassword)
    : contentOfPem(`${keyPem ?? ''}\n${chainPem ?? ''}`);
  const key = keyIn(where, content, config.keyPassword);
  const certificates = certificatesIn(where, content);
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

function trustedIn(config: KeyStoreConfig, file: Buffer | undefined): string[] | undefined {
  const { trustStorePath = '', trustedPem } = config;
  if (trustedPem !== undefined) {
    if (file) throw badStore('Both ssl.truststore.location and ssl.truststore.certificates are set. Keep one of them.');
    return certificatesIn('ssl.truststore.certificates', contentOfPem(trustedPem)).map(String);
  }
  const content = file && contentOf('truststore', trustStorePath, file, config.trustStorePassword);
  return content && certificatesIn(trustStorePath, content).map(String);
}

/** No error repeats a password or any of a store's content. */
export function openStores(config: KeyStoreConfig, files = readStoreFiles(config)): TlsOptions {
  return { ...identityOf(config, files.keyStore), trusted: trustedIn(config, files.trustStore) };
}

const BLOCK = /-----BEGIN ([A-Z\d ]+)-----([\s\S]*?)-----END \1-----/g;

function pemOf(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`;
}

/** Finds PEM blocks by the end of their label. A properties file may have turned their line breaks into spaces. */
function pemBlocks(text: string, labelEnd: 'CERTIFICATE' | 'PRIVATE KEY'): string[] {
  return [...text.matchAll(BLOCK)].flatMap(([whole, label = '', body = '']) => {
    if (!label.endsWith(labelEnd)) return [];
    // OpenSSL's older encryption has headers before the base64.
    if (body.includes('Proc-Type:')) return `${whole}\n`;
    return pemOf(label, Buffer.from(body.replaceAll('\\n', ''), 'base64'));
  });
}

// Node opens a PKCS#12 file only if it has a key and a modern cipher, and then trusts every certificate in it. So
// node-forge reads it.

export interface StoreContent {
  readonly keys: readonly string[];
  readonly certificates: readonly string[];
}

/** Throws if the password is wrong or the file is damaged. */
function readPkcs12(bytes: Buffer, password: string): StoreContent {
  const { asn1, pki, pkcs12 } = loadPackage<typeof forge>('node-forge');
  const store = pkcs12.pkcs12FromAsn1(asn1.fromDer(bytes.toString('binary')), false, password);
  const pem = (label: string, value: forge.asn1.Asn1): string =>
    pemOf(label, Buffer.from(asn1.toDer(value).getBytes(), 'binary'));
  const keys: string[] = [];
  const certificates: string[] = [];
  // node-forge parses only RSA keys and certificates, and leaves the others as ASN.1.
  for (const { type, key, cert, asn1: value } of store.safeContents.flatMap(({ safeBags }) => safeBags)) {
    if (type === pki.oids.certBag) certificates.push(pem('CERTIFICATE', cert ? pki.certificateToAsn1(cert) : value));
    else if (key) keys.push(pki.privateKeyToPem(key));
    else if (value) keys.push(pem('PRIVATE KEY', value));
  }
  return { keys, certificates };
}
