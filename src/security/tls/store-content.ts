import { KlammError } from '../../platform/errors.ts';

/** Keys and certificates are in PEM. */
export interface StoreContent {
  readonly keys: readonly string[];
  readonly certificates: readonly string[];
}

export interface StoreFile {
  /** A trust store's private keys are left encrypted. */
  readonly role: 'keystore' | 'truststore';
  readonly path: string;
  readonly bytes: Buffer;
  readonly password: string | undefined;
  readonly keyPassword: string | undefined;
}

export function badStore(message: string): KlammError {
  return new KlammError('KLAMM_BAD_TLS_STORE', message);
}

export function pemOf(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`;
}
