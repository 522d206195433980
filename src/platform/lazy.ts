import { createRequire } from 'node:module';
import type * as V8 from 'node:v8';

/** Computes a value on first use. */
export function lazy<T>(make: () => T): () => T {
  let made: { value: T } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}

/**
 * The build defines this, as tsdown.vendor.ts explains. Source that runs unbuilt takes every package from node_modules.
 */
declare const VENDOR_FILES: Readonly<Record<string, string>> | undefined;

/** Loads a package synchronously, so that one which is seldom needed costs the start nothing. */
export function loadPackage<T>(name: string): T {
  const file = typeof VENDOR_FILES === 'undefined' ? undefined : VENDOR_FILES[name];
  return createRequire(import.meta.url)(file ?? name) as T;
}

/** Gives undefined if the package's binary is missing, as after `npm install --omit=optional` or on a rare platform. */
export function loadNative<T>(name: string): T | undefined {
  try {
    return loadPackage<T>(name);
  } catch {
    return undefined;
  }
}

/** A broker without TLS or SASL never pays for loading `node:crypto`. */
export const nodeCrypto = lazy(() => loadPackage<typeof import('node:crypto')>('node:crypto'));

/** The heap size at which this thread dies for lack of memory. `--max-old-space-size` sets it. */
export const heapLimitBytes = lazy(() => loadPackage<typeof V8>('node:v8').getHeapStatistics().heap_size_limit);
