// The socket options for which Node has no call.
import { loadLibrary } from '../ffi.ts';
import { lazy } from '../lazy.ts';
import { linux } from '../linux.ts';

const SOL_SOCKET = 1;
const SOL_TCP = 6;

const OPTIONS = {
  /** Buffer sizes in bytes. Accepted sockets take them from their server. */
  send: [SOL_SOCKET, 7],
  receive: [SOL_SOCKET, 8],
  /** While it is 1, the kernel sends only full packets. */
  cork: [SOL_TCP, 3],
} as const;

const setsockopt = lazy(() => {
  return linux() && loadLibrary('libc.so.6', 'libc.so')?.func('int setsockopt(int, int, int, void *, uint32_t)');
});
const argument = new Int32Array(1);

/** False where it cannot be set, which is everywhere off the tuned path. */
export function setOption(descriptor: number, option: keyof typeof OPTIONS, value: number): boolean {
  if (descriptor < 0) return false;
  const [level, name] = OPTIONS[option];
  argument[0] = value;
  return setsockopt()?.(descriptor, level, name, argument, argument.byteLength) === 0;
}
