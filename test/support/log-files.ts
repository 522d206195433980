import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { until } from './until.ts';

/** The base offsets of the segments in a partition's directory. */
export function segmentsIn(dir: string): number[] {
  const names = readdirSync(dir).filter((name) => name.endsWith('.log'));
  return names.sort().map((name) => Number.parseInt(name, 10));
}

/** Partition 0's first dirty offset, as the cleaner last saved it. */
function cleanedOffset(directory: string, topic: string): number {
  const file = join(directory, 'cleaner-offset-checkpoint');
  const lines = existsSync(file) ? readFileSync(file, 'utf8').split('\n') : [];
  return Number(lines.find((line) => line.startsWith(`${topic} 0 `))?.split(' ')[2] ?? 0);
}

export async function untilCleaned(directory: string, topic: string, offset: number, timeoutMs = 45_000) {
  await until(`${topic} to be cleaned up to ${offset}`, () => cleanedOffset(directory, topic) >= offset, { timeoutMs });
}
