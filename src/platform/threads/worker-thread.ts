import { parentPort, workerData } from 'node:worker_threads';
import { nodeDisk } from '../disk/node-disk.ts';
import { assert } from '../errors.ts';
import { systemClock } from '../time/clock.ts';
import type { Job } from './jobs.ts';
import { Flag, failureOf, type Notice, type Order } from './worker-messages.ts';

type AnyJob = Job<never, unknown, unknown>;
type Done = Extract<Notice, { kind: 'done' }>;

function runToEnd(job: AnyJob, input: unknown, flag: Int32Array, tell: (notice: Notice) => void): Done {
  const report = (each: unknown): void => tell({ kind: 'report', report: each });
  const steps = job.run(input as never, { disk: nodeDisk, clock: systemClock, report });
  try {
    while (Atomics.load(flag, 0) === Flag.go) {
      const step = steps.next();
      if (step.done) return { kind: 'done', output: step.value };
      if (step.value) Atomics.wait(flag, 0, Flag.go, step.value);
    }
    return { kind: 'done', output: undefined };
  } finally {
    steps.return(undefined);
  }
}

/** Runs a thread that a WorkerPool has started. */
export function serveJobs(jobs: readonly AnyJob[]): void {
  const port = parentPort;
  assert(port, 'jobs are served on a worker');
  const tell = (notice: Notice): void => port.postMessage(notice);
  port.on('message', (order: Order) => {
    if (!order) return port.close();
    try {
      const job = jobs.find(({ name }) => name === order.name);
      assert(job, `the worker knows the job ${order.name}`);
      const last = runToEnd(job, order.input, workerData as Int32Array, tell);
      port.postMessage(last, last.output === undefined ? [] : job.movedOut?.(last.output));
    } catch (thrown) {
      tell(failureOf(thrown));
    }
  });
}
