// Node opens a PKCS#12 file only if it has a key and a modern cipher, and then trusts every certificate in it.
import type forge from 'node-forge';
import { loadPackage } from '../../platform/lazy.ts';
import { pemOf } from './pem.ts';

export interface StoreContent {
  readonly keys: readonly string[];
  readonly certificates: readonly string[];
}

/** Throws if the password is wrong or the file is damaged. */
export function readPkcs12(bytes: Buffer, password: string): StoreContent {
  const { asn1, pki, pkcs12 } = loadPackage<typeof forge>('node-forge');
  const store = pkcs12.pkcs12FromAsn1(asn1.fromDer(bytes.toString('binary')), false, password);
  const pem = (label: string, value: forge.asn1.Asn1): string =>
    pemOf(label, Buffer.from(asn1.toDer(value).getBytes(), 'binary'));
  const keys: string[] = [];
  const certificates: string[] = [];
  // The library takes apart only what is RSA, and leaves the rest as it found it.
  for (const { type, key, cert, asn1: value } of store.safeContents.flatMap(({ safeBags }) => safeBags)) {
    if (type === pki.oids.certBag) certificates.push(pem('CERTIFICATE', cert ? pki.certificateToAsn1(cert) : value));
    else if (key) keys.push(pki.privateKeyToPem(key));
    else if (value) keys.push(pem('PRIVATE KEY', value));
  }
  return { keys, certificates };
}
