import { lazy, loadPackage } from './lazy.ts';

/** A broker without TLS or SASL never pays for loading it. */
export const nodeCrypto = lazy(() => loadPackage<typeof import('node:crypto')>('node:crypto'));
