import type * as V8 from 'node:v8';
import { lazy, loadPackage } from './lazy.ts';

/** The heap size at which this thread dies for lack of memory. `--max-old-space-size` sets it. */
export const heapLimitBytes = lazy(() => loadPackage<typeof V8>('node:v8').getHeapStatistics().heap_size_limit);
