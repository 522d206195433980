import { once } from 'node:events';
import { register } from 'tsx/esm/api';

register();
const { serveService } = await import('../../src/platform/threads/serve-calls.ts');

serveService((greeting) => {
  let cancelledCount = 0;
  return {
    greet: async (name) => new TextEncoder().encode(`${greeting} ${name}`),
    fail: async () => Promise.reject(Object.assign(new Error('no such file'), { code: 'ENOENT' })),
    wait: (_, signal) => once(signal, 'abort').then(() => cancelledCount++),
    countCancelled: async () => cancelledCount,
    block: async () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
    exit: async () => process.exit(1),
  };
});
