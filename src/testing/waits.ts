import { formatDuration } from '../config/units.ts';
import { KlammError } from '../platform/errors.ts';
import { systemClock } from '../platform/time/clock.ts';
import { ApiError } from '../protocol/error-codes.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Rig } from './rig.ts';
import { durationOf } from './values.ts';

/** Longer than the 5 s between most clients' automatic commits. */
const DEFAULT_TIMEOUT = '10s';
const POLL_MS = 5;

export interface Wait {
  /** Completes "Waited in vain for". */
  what: string;
  timeout: unknown;
  signal: AbortSignal | undefined;
  /** What is still missing, as a sentence, or undefined once nothing is. */
  hindrance(broker: BrokerContext): Promise<string | undefined>;
}

export async function waitUntil(rig: Rig, { what, timeout, signal, hindrance }: Wait): Promise<void> {
  const timeoutMs = durationOf('timeout', timeout ?? DEFAULT_TIMEOUT);
  const deadlineMs = systemClock.monotonicMs() + timeoutMs;
  for (;;) {
    // A partition that is being made or deleted is a state to wait through.
    const missing = await rig.use(hindrance).catch((error: unknown) => {
      if (error instanceof ApiError) return error.message;
      throw error;
    });
    if (missing === undefined) return;
    if (systemClock.monotonicMs() >= deadlineMs || signal?.aborted) {
      throw new KlammError('KLAMM_TIMEOUT', `Waited ${formatDuration(timeoutMs)} in vain for ${what}. ${missing}`);
    }
    await rig.sleep(POLL_MS);
  }
}
