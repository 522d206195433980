// What Linux tells only through a system call.
import { closeSync, openSync } from 'node:fs';
import { lazy, loadPackage } from '../src/platform/lazy.ts';

const CPUCLOCK_SCHED = 2;
const POSIX_FADV_DONTNEED = 4;
const SYS_CACHESTAT = 451;

/** Not through src/platform/ffi.ts, which KLAMM_PORTABLE=1 turns off. */
const libc = lazy(() => {
  const library = loadPackage<typeof import('koffi').default>('koffi').load('libc.so.6');
  return {
    clockTime: library.func('int clock_gettime(int, void *)'),
    advise: library.func('int posix_fadvise(int, long, long, int)'),
    syscall: library.func('long syscall(long, long, void *, void *, long)'),
  };
});

/** To the nanosecond, where /proc counts in hundredths of a second. Threads that have ended count too. */
export function cpuSecondsOf(pid: number | undefined): number {
  const time = new BigInt64Array(2);
  if (!pid || libc().clockTime((~pid << 3) | CPUCLOCK_SCHED, time) !== 0) throw new Error(`Process ${pid} is gone`);
  return Number(time[0]) + Number(time[1]) / 1e9;
}

function withFile<T>(path: string, use: (file: number) => T): T {
  const file = openSync(path, 'r');
  try {
    return use(file);
  } finally {
    closeSync(file);
  }
}

/** Asks the page cache to drop a file. Pages that are not yet on the disk stay. */
export function evict(path: string): void {
  withFile(path, (file) => libc().advise(file, 0, 0, POSIX_FADV_DONTNEED));
}

/** How many of a file's pages are in the cache, and how many of those the disk still lacks. */
export function pagesOf(path: string): { cached: number; unsynced: number } {
  const [wholeFile, counts] = [new BigUint64Array(2), new BigUint64Array(5)];
  if (withFile(path, (file) => libc().syscall(SYS_CACHESTAT, file, wholeFile, counts, 0)) !== 0) {
    throw new Error(`cachestat failed on ${path}. This line needs Linux 6.5 or later.`);
  }
  const [cached, dirty, beingWritten] = counts;
  return { cached: Number(cached), unsynced: Number(dirty + beingWritten) };
}
