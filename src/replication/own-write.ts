import { readHeader } from '../record/header.ts';
import type { Partition, Write } from './partition.ts';

/**
 * Appends a batch that the broker has built. It is in the log when this returns, and if it cannot be, this throws.
 * The promise is for its being committed, which is when a client may be told.
 */
export function appendOwn(partition: Partition, bytes: Buffer): Promise<void> {
  partition.expectEnoughReplicas(partition.logFor(-1));
  let settle = (): void => {};
  const settled = new Promise<void>((resolve) => {
    settle = resolve;
  });
  const write: Write = {
    bytes,
    header: readHeader(bytes, 0),
    original: undefined,
    error: undefined,
    waitMs: Infinity,
    settle,
  };
  partition.append([write]);
  if (write.error !== undefined) throw write.error;
  const committed = settled.then(() => {
    if (write.error !== undefined) throw write.error;
  });
  // The partition has logged the cause, so a caller with nobody to tell need not look.
  committed.catch(() => {});
  return committed;
}
