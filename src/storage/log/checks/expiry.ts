import { whenReady } from '../../../platform/disk/not-ready.ts';
import type { RetentionVerdict } from '../../policy/retention.ts';
import type { Log } from '../log.ts';
import type { Segment } from '../segment.ts';
import { audit, isAudited } from './first-read.ts';

/** So that a full disk gets its first room soon, however much has expired. */
const BYTES_PER_ROUND = 1 << 30;

/** The deletions up to the first that rests on a time which only an index vouches for. */
export function confirmed({ segments }: Log, deletions: RetentionVerdict[]): RetentionVerdict[] {
  const count = deletions.findIndex(({ reason }, index) => {
    return reason === 'expired' && !isAudited(segments.all[index] as Segment);
  });
  return count < 0 ? deletions : deletions.slice(0, count);
}

/** Reads through the next segments that seem to have expired. Returns whether it had to leave some. */
export async function confirmExpiry(log: Log, plan: () => RetentionVerdict[], signal?: AbortSignal): Promise<boolean> {
  const doubtful = await whenReady(() => {
    return plan().flatMap(({ reason }, index) => {
      const segment = log.segments.all[index] as Segment;
      return reason === 'expired' && !isAudited(segment) ? [segment] : [];
    });
  });
  let leftBytes = BYTES_PER_ROUND;
  for (const segment of doubtful) {
    if (signal?.aborted) return false;
    if (leftBytes <= 0) return true;
    leftBytes -= segment.sizeBytes;
    await audit(log, segment);
  }
  return false;
}
