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
      // It is not installed under this name.
    }
  }
  return undefined;
}
