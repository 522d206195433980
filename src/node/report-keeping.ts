import type { ConfigLayers } from '../config/precedence.ts';
import { DELETION_HOLD, disagreementWarnings, isDeletionHeld } from '../config/precedence.ts';
import type { Logger } from '../platform/logger.ts';

const HELD = `Deletion is on hold (${DELETION_HOLD}): retention, compaction and the expiry of offsets wait. Run klamm release.`;

/** Gives a function that logs each new reason why the broker keeps more than its own configs say. */
export function reportKeeping(logger: Logger): (layers: ConfigLayers) => void {
  let before: string[] = [];
  return (layers) => {
    const reasons = [...(isDeletionHeld(layers) ? [HELD] : []), ...disagreementWarnings(layers)];
    for (const reason of reasons) if (!before.includes(reason)) logger.warn(reason);
    if (before.includes(HELD) && !reasons.includes(HELD)) logger.info('The hold on deletion has ended.');
    before = reasons;
  };
}
