// Certificates made on the spot, so that no private key is kept in the repository.
import { generateKeyPairSync } from 'node:crypto';
import forge from 'node-forge';

const DAY_MS = 86_400_000;

export interface Identity {
  key: string;
  certificate: string;
}

export interface IssueOptions {
  /** Self-signed without one. */
  issuer?: Identity;
  isAuthority?: boolean;
  hosts?: readonly string[];
  isExpired?: boolean;
  /** Making a key is the slow part. */
  key?: string;
}

export function newKey(): string {
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  return privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
}

let serialNumber = 0x100;

/** The subject is in the certificate's own order, which is the reverse of how Kafka prints it. */
export function issue(subject: Record<string, string>, options: IssueOptions = {}): Identity {
  const { issuer, isAuthority = false, hosts = [], isExpired = false, key = newKey() } = options;
  const { pki, md } = forge;
  const own = pki.privateKeyFromPem(key);
  const certificate = pki.createCertificate();
  certificate.publicKey = pki.setRsaPublicKey(own.n, own.e);
  certificate.serialNumber = `0${(serialNumber++).toString(16)}`;
  certificate.validity.notBefore = new Date(Date.now() - 2 * DAY_MS);
  certificate.validity.notAfter = new Date(Date.now() + (isExpired ? -DAY_MS : DAY_MS));
  certificate.setSubject(Object.entries(subject).map(([shortName, value]) => ({ shortName, value })));
  certificate.setIssuer((issuer ? pki.certificateFromPem(issuer.certificate) : certificate).subject.attributes);
  const altNames = hosts.map((host) => (/^[\d.]+$/.test(host) ? { type: 7, ip: host } : { type: 2, value: host }));
  certificate.setExtensions([
    { name: 'basicConstraints', cA: isAuthority },
    ...(hosts.length > 0 ? [{ name: 'subjectAltName', altNames }] : []),
  ]);
  certificate.sign(issuer ? pki.privateKeyFromPem(issuer.key) : own, md.sha256.create());
  return { key, certificate: pki.certificateToPem(certificate) };
}

export function pkcs12Of(key: string | null, certificates: readonly string[], password: string): Buffer {
  const { pki, pkcs12, asn1 } = forge;
  const chain = certificates.map((pem) => pki.certificateFromPem(pem));
  const store = pkcs12.toPkcs12Asn1(key === null ? null : pki.privateKeyFromPem(key), chain, password);
  return Buffer.from(asn1.toDer(store).getBytes(), 'binary');
}
