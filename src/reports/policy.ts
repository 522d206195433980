import type { LogConfig } from '../config/log-config.ts';
import { formatBytes, formatDuration } from '../config/units.ts';

function limitsOf(retentionMs: number, retentionBytes: number): string {
  return [
    ...(retentionMs < Infinity ? [`its newest record is ${formatDuration(retentionMs)} old`] : []),
    ...(retentionBytes < Infinity ? [`the segments after it hold ${formatBytes(retentionBytes)}`] : []),
  ].join(', or once ');
}

/** What a topic keeps, in a sentence or two. */
export function describePolicy(config: LogConfig): string {
  const hold = config.isDeletionHeld ? ' But deletion is on hold until klamm release.' : '';
  return describeLimits(config) + hold;
}

function describeLimits({ deletes, compacts, retentionMs, retentionBytes, tiering }: LogConfig): string {
  const limits = deletes ? limitsOf(retentionMs, retentionBytes) : '';
  if (compacts)
    return `Each key's latest record is kept${limits ? `, but a segment is deleted once ${limits}` : ' for ever'}.`;
  const whole = limits ? `A segment is deleted once ${limits}.` : 'Records are kept for ever.';
  if (!tiering?.copies) return whole;
  const local = limitsOf(tiering.localRetentionMs, tiering.localRetentionBytes);
  return `${whole} A closed segment is uploaded, and its local copy ${local && local !== limits ? `goes once ${local}` : 'stays as long'}.`;
}
