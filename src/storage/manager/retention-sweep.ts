import { messageOf } from '../../platform/errors.ts';
import { applyRetention } from '../log/removal.ts';
import type { StoredLog } from './stored-log.ts';

/** A log that is being cleaned is passed over: the cleaner sweeps it before its next pass. */
export async function sweepRetention(stored: StoredLog): Promise<void> {
  const log = stored.idleLog;
  if (!log) return;
  try {
    await stored.work('retention', (signal) => applyRetention(log, signal));
  } catch (error) {
    log.warn(`Retention failed, and will be tried again: ${messageOf(error)}`);
  }
}
