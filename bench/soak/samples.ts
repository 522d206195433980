// What the broker holds as the run goes on, and whether that stays flat.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { formatCount, formatNumber, MB, percentile } from '../units.ts';
import { anonymousMemoryMb, descriptorCount, memoryMb } from '../usage.ts';
import type { Work } from './activity.ts';

export const MAX_GROWTH_PERCENT = 10;
const JUDGED = ['Memory, MB', 'Not from files, MB', 'Descriptors'] as const;

export type Sample = ReturnType<typeof sampleOf>;

export interface Period {
  endMinute: number;
  /** Since the start. */
  work: Work;
  samples: Sample[];
}

/** A file or a directory may be deleted between its listing and its turn. */
function sizeBytesOf(path: string): number {
  try {
    const stats = statSync(path);
    if (!stats.isDirectory()) return stats.blocks * 512;
    return readdirSync(path).reduce((sum, name) => sum + sizeBytesOf(join(path, name)), 0);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return 0;
    throw error;
  }
}

export const sampleOf = (broker: BrokerProcess) => ({
  'Memory, MB': memoryMb(broker),
  // The system may drop unused pages of the program's code, which would hide as much growth.
  'Not from files, MB': anonymousMemoryMb(broker),
  Descriptors: descriptorCount(broker),
  Threads: readdirSync(`/proc/${broker.pid}/task`).length,
  'Disk, MB': sizeBytesOf(broker.directory) / MB,
});

function levelOf({ samples }: Period, name: keyof Sample, percent: number): number {
  const values = samples.map((sample) => sample[name]);
  return percentile(values, percent);
}

const medianOf = (period: Period, name: keyof Sample) => levelOf(period, name, 50);
const rowOf = (cells: readonly string[]) => `| ${cells.join(' | ')} |`;
const namesIn = ({ samples }: Period) => Object.keys(samples[0]) as (keyof Sample)[];

export function headingOf(period: Period): string {
  const headings = ['Minute', ...namesIn(period), ...Object.keys(period.work)];
  return `${rowOf(headings)}\n${rowOf(headings.map(() => '---'))}`;
}

export function lineOf(period: Period): string {
  const rangeOf = (name: keyof Sample) =>
    [medianOf(period, name), levelOf(period, name, 100)].map(formatNumber).join(' to ');
  return rowOf([
    formatNumber(period.endMinute),
    ...namesIn(period).map(rangeOf),
    ...Object.values(period.work).map(formatCount),
  ]);
}

/** The first period is the warm-up. The highest median after the second is compared with the second's. */
export function growthIn([, base, ...later]: readonly Period[]) {
  return JUDGED.map((name) => {
    const highest = Math.max(...later.map((period) => medianOf(period, name)));
    return { name, percent: 100 * (highest / medianOf(base, name) - 1) };
  });
}
