import type { CleanerConfig } from '../../config/broker-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import type { Log } from '../log/log.ts';
import { applyRetention } from '../log/removal.ts';
import { newestTimeOf } from '../policy/summary.ts';
import { agedByMs } from '../policy/time-jumps.ts';
import { cleanClosed } from './compact.ts';
import type { StoredLog } from './stored-log.ts';

/** Does other background work that is due on a log, such as tiering. Resolves to whether it did any. */
export type DueWork = (stored: StoredLog) => Promise<boolean>;

export interface AgeingTools {
  cleaner: CleanerConfig;
  dueWork: readonly DueWork[];
  /** Logs that jump together are all marked at once, and then take turns to catch up. */
  turns: Semaphore;
}

/** A jump stops this often to let work happen on time. What is left of it then is taken in one stride. */
const MAX_STOPS = 200;
const MAX_ROUNDS_OF_DUE_WORK = 100;

/**
 * Makes what the log holds now `byMs` older, and does all the work that falls due. It stops at each due time on the
 * way, since a tombstone's own time starts only with the pass that first meets it.
 */
export async function ageLog(stored: StoredLog, byMs: number, tools: AgeingTools): Promise<void> {
  const log = stored.expectLog();
  log.roll('time-jump');
  // An open transaction must not lose its first half.
  const endOffset = log.lastStableOffset;
  for (let leftMs = byMs, stops = 1; ; stops++) {
    const dueAtMs = await tools.turns.run(() => catchUp(stored, tools));
    if (leftMs === 0) return;
    const untilDueMs = Math.max(1, Math.ceil(dueAtMs - log.context.clock.wallMs()));
    const strideMs = stops < MAX_STOPS ? Math.min(leftMs, untilDueMs) : leftMs;
    jump(stored, log, endOffset, strideMs);
    leftMs -= strideMs;
  }
}

function jump(stored: StoredLog, log: Log, endOffset: number, byMs: number): void {
  const last = log.jumps.at(-1);
  log.jumps =
    last?.endOffset === endOffset
      ? log.jumps.with(-1, { endOffset, byMs: last.byMs + byMs })
      : [...log.jumps, { endOffset, byMs }];
  const { tombstonesDueAtMs } = stored.cleanerState;
  if (tombstonesDueAtMs === undefined) return;
  stored.cleanerState = { ...stored.cleanerState, tombstonesDueAtMs: tombstonesDueAtMs - byMs };
}

/** Returns when cleaning is next due. */
async function catchUp(stored: StoredLog, { cleaner, dueWork }: AgeingTools): Promise<number> {
  for (let round = 1; ; round++) {
    const plan = await stored.workWhenIdle('cleaning', async (log, signal) => {
      await applyRetention(log);
      await expireBeforeTransaction(log);
      return cleaner.enabled ? cleanClosed(stored, log, cleaner, signal) : undefined;
    });
    let hasWorked = false;
    for (const work of dueWork) hasWorked = (await work(stored)) || hasWorked;
    if (!hasWorked || round === MAX_ROUNDS_OF_DUE_WORK) return (plan?.action === 'wait' && plan.dueAtMs) || Infinity;
  }
}

/** An open transaction keeps its segment young. What came before it in that segment expires all the same. */
async function expireBeforeTransaction(log: Log): Promise<void> {
  const [first] = (await whenReady(() => log.summarise())).segments;
  if (!first || !log.config.deletes || log.remote) return;
  const nowMs = log.context.clock.wallMs();
  for (const { endOffset } of log.jumps) {
    if (endOffset <= first.baseOffset || endOffset >= first.endOffset) continue;
    const olderByMs = agedByMs(log.jumps, endOffset - 1) - agedByMs(log.jumps, first.endOffset - 1);
    if (newestTimeOf(first) - olderByMs + log.config.retentionMs < nowMs)
      log.maybeIncrementLogStartOffset(Math.min(endOffset, log.highWatermark));
  }
}
