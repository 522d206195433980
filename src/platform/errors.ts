import { isNativeError } from 'node:util/types';

/** An error that users may meet: a stable code, and a message that names the thing, the cause and the way out. */
export class KlammError extends Error {
  override name = 'KlammError';
  readonly code: `KLAMM_${string}`;

  constructor(code: `KLAMM_${string}`, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** An assertion is for our own bugs only. Bad input raises a typed error. */
export function assert(condition: unknown, invariant: string): asserts condition {
  if (!condition) throw new Error(`Klamm has a bug: expected that ${invariant}`);
}

/** In a sandbox such as Jest's, the system's errors are not instances of its `Error`. */
function isError(error: unknown): error is Error {
  return error instanceof Error || isNativeError(error);
}

/** The `code` of a KlammError or of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  return isError(error) && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

export function messageOf(error: unknown): string {
  // The error may come from another build's copy of the class.
  if (error instanceof KlammError || (isError(error) && error.name === 'KlammError'))
    return `${codeOf(error)}: ${error.message}`;
  return isError(error) ? error.message : String(error);
}
