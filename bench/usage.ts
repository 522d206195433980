// What a broker's process uses, as Linux counts it.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { cpuSecondsOf } from './kernel.ts';
import type { Figure } from './line.ts';
import { GB, MB } from './units.ts';

export interface Process {
  readonly pid: number | undefined;
}

const RESET_PEAK = '5';

function statusMb({ pid }: Process, field: string): number {
  const found = new RegExp(`^${field}:\\s+(\\d+) kB$`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
  if (!found) throw new Error(`/proc/${pid}/status has no ${field}`);
  return (Number(found[1]) * 1024) / MB;
}

export const memoryMb = (broker: Process) => statusMb(broker, 'VmRSS');
export const anonymousMemoryMb = (broker: Process) => statusMb(broker, 'RssAnon');
export const peakMemoryMb = (broker: Process) => statusMb(broker, 'VmHWM');
export const resetPeakMemory = ({ pid }: Process) => writeFileSync(`/proc/${pid}/clear_refs`, RESET_PEAK);
export const descriptorCount = ({ pid }: Process) => readdirSync(`/proc/${pid}/fd`).length;

/** The pages that it has made the system write, with those that were deleted before their turn. */
export const writtenBytesOf = ({ pid }: Process) =>
  Number(/^write_bytes: (\d+)$/m.exec(readFileSync(`/proc/${pid}/io`, 'utf8'))?.[1]);

/** The first field is in nanoseconds, where the thread's `stat` has the same time in hundredths of a second. */
const mainThreadSeconds = ({ pid }: Process) =>
  Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/schedstat`, 'utf8'), 10) / 1e9;

export interface Cost {
  seconds: number;
  /** The broker's, in all its threads and in the kernel. */
  cpuSeconds: number;
  /** The part of that which the main thread took. In Klamm it owns the logs. */
  ownerCpuSeconds: number;
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return (performance.now() - startMs) / 1000;
}

export const sumOver = (processes: readonly Process[], read: (one: Process) => number) =>
  processes.reduce((sum, one) => sum + read(one), 0);

export async function costOf(spender: Process | readonly Process[], work: () => Promise<unknown>): Promise<Cost> {
  const spent = () => sumOver([spender].flat(), ({ pid }) => cpuSecondsOf(pid));
  const spentByOwner = () => sumOver([spender].flat(), mainThreadSeconds);
  const [before, ownerBefore] = [spent(), spentByOwner()];
  const seconds = await secondsOf(work);
  return { seconds, cpuSeconds: spent() - before, ownerCpuSeconds: spentByOwner() - ownerBefore };
}

export function throughputFigures(title: string, bytes: number, cost: Cost): Figure[] {
  return [
    { title, unit: 'MB/s', value: bytes / MB / cost.seconds },
    { title, unit: 'broker CPU s per GB', value: cost.cpuSeconds / (bytes / GB) },
  ];
}
