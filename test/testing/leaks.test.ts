import { expect, test } from 'vitest';
import { growthOver } from './leaks.ts';

const CYCLES = 12;

test.runIf(process.platform === 'linux')('starting and closing leaks no memory, descriptor or thread', async () => {
  const growth = await growthOver(CYCLES);
  // A figure is negative if something of the warm-up was still closing when the count began.
  expect(growth.descriptors).toBeLessThanOrEqual(0);
  expect(growth.threads).toBeLessThanOrEqual(0);
  // A broker that stayed would hold over 10 MB. The compiler and the allocator account for what is allowed.
  expect(growth.residentBytes).toBeLessThan(CYCLES * 2_000_000);
  expect(growth.heapBytes).toBeLessThan(3_000_000);
});
