import { KlammError } from '../../src/platform/errors.ts';
import { ApiError } from '../../src/protocol/error-codes.ts';
import { MAX_INFLATED_BYTES } from '../../src/record/compression/codecs.ts';
import { seedsToRun } from '../simulation/simulation.ts';

/** `npm run fuzz` runs many more. */
export const SEEDS = seedsToRun(1);

/** Processor time, so that a busy machine does not matter. A sound parser takes a thousandth of it. */
const MAX_CPU_MS = 4000;
const MAX_ALLOCATION_BYTES = MAX_INFLATED_BYTES + (8 << 20);

let largestBytes = 0;
for (const name of ['alloc', 'allocUnsafe', 'allocUnsafeSlow'] as const) {
  const allocate = Buffer[name] as (sizeBytes: number, ...rest: unknown[]) => Buffer<ArrayBuffer>;
  Buffer[name] = (sizeBytes: number, ...rest: unknown[]) => {
    largestBytes = Math.max(largestBytes, sizeBytes);
    if (sizeBytes > MAX_ALLOCATION_BYTES) throw new RangeError(`${sizeBytes} bytes were asked for`);
    return allocate(sizeBytes, ...rest);
  };
}

export const isTyped = (error: unknown) => error instanceof KlammError || error instanceof ApiError;

/** How the errors of a bug read, once something has caught them and logged them. */
export const BUG =
  /has a bug|is not a function|is not iterable|Cannot read properties|is out of range\. It must|outside buffer bounds|Invalid array length|Maximum call stack|were asked for|Received /;

/** Starts to watch one input. The result throws if it has cost too much since. */
export function watchCost(): () => void {
  const started = process.cpuUsage();
  largestBytes = 0;
  return () => {
    const { user, system } = process.cpuUsage(started);
    if ((user + system) / 1000 > MAX_CPU_MS) throw new Error(`it took ${(user + system) / 1000} ms`);
    if (largestBytes > MAX_ALLOCATION_BYTES) throw new Error(`it asked for ${largestBytes} bytes at once`);
  };
}

/** Whether the parser took the input. Throws, with the input, unless it did or rejected it with a typed error. */
export function accepts(parse: (input: Buffer) => unknown, input: Buffer): boolean {
  const expectCheap = watchCost();
  try {
    try {
      return parse(Buffer.from(input)) !== undefined;
    } catch (error) {
      if (isTyped(error)) return false;
      throw error;
    } finally {
      expectCheap();
    }
  } catch (cause) {
    throw new Error(`${cause.message}, for these ${input.length} bytes: ${input.toString('hex', 0, 400)}`, { cause });
  }
}
