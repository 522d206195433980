// A worker does not inherit Vitest's loader.
import { register } from 'tsx/esm/api';

register();
const { serveJobs } = await import('../../src/platform/threads/worker-thread.ts');
serveJobs(Object.values(await import('./worker-jobs.ts')));
