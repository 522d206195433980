// The entry point of worker threads.
import { cleanJob } from '../cleaner/clean-job.ts';
import { contentsJob, pickJob } from '../insight/console/jobs.ts';
import { countJob, timestampJob } from '../insight/segment-walk.ts';
import { checkRangeJob } from '../log/checks/check-range.ts';
import { outcomesJob } from '../log/checks/outcomes.ts';
import { loadJob } from '../log/recovery/load.ts';
import { inspectJob } from '../log/recovery/reindex.ts';
import { serveJobs } from '../platform/worker-thread.ts';
import { checkJob } from '../record/check-job.ts';
import { extentJob } from '../storage/side-copies.ts';

serveJobs([
  extentJob,
  loadJob,
  inspectJob,
  checkRangeJob,
  outcomesJob,
  cleanJob,
  checkJob,
  countJob,
  timestampJob,
  contentsJob,
  pickJob,
]);
