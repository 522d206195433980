// A full disk must not stop what lets retention free it: a roll, a flush or a recovery. So what is derived from
// the batches may wait in memory, or go unwritten.
import { codeOf } from '../../platform/errors.ts';

export function isDiskFull(error: unknown): boolean {
  return codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT';
}

/** Returns whether there was room. */
export function ifThereIsRoom(write: () => void): boolean {
  try {
    write();
    return true;
  } catch (error) {
    if (isDiskFull(error)) return false;
    throw error;
  }
}
