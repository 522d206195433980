import type Koffi from 'koffi';
import { lazy, loadNative } from './lazy.ts';

export type NativeLibrary = ReturnType<typeof Koffi.load>;

export function isPortable(): boolean {
  return process.env.KLAMM_PORTABLE === '1';
}

/** `koffi` is optional. `KLAMM_PORTABLE=1` leaves it out, as on a machine for which it has no build. */
export const koffi = lazy((): typeof Koffi | undefined => (isPortable() ? undefined : loadNative('koffi')));

/** The first of these system libraries that loads. */
export function loadLibrary(...names: string[]): NativeLibrary | undefined {
  for (const name of names) {
    try {
      return koffi()?.load(name);
    } catch {
      // The library is not installed under this name.
    }
  }
  return undefined;
}

const mallocTrim = lazy(() => {
  try {
    return loadLibrary('libc.so.6')?.func('int malloc_trim(size_t)');
  } catch {
    // Only glibc has this call, and the need for it.
    return undefined;
  }
});

/** glibc keeps freed memory for the thread that had it, where no other can use it. This gives it back to the system. */
export function returnFreeMemory(): void {
  mallocTrim()?.(0);
}

/**
 * Loads a library of which Node has a copy. Node exports its copy's symbols, so the system's library would call into
 * another version, and crash, unless it is bound to its own. macOS always does that, glibc on request, and musl never.
 */
export function loadApartFromNode(linuxName: string, macName: string): NativeLibrary | undefined {
  if (process.platform === 'darwin') return loadLibrary(macName);
  try {
    return (
      loadLibrary('libc.so.6')?.func('const char *gnu_get_libc_version()') && koffi()?.load(linuxName, { deep: true })
    );
  } catch {
    return undefined;
  }
}
