// The entry point of worker threads.

import { serveJobs } from '../platform/threads/worker-thread.ts';
import { checkJob } from '../record/check-job.ts';
import { contentsJob, pickJob } from '../reports/console/jobs.ts';
import { countJob, expiredJob, timestampJob } from '../reports/source/segment-walk.ts';
import { cleanJob } from '../storage/cleaner/clean-job.ts';
import { purgeCopyJob } from '../storage/cleaner/purge-copy-job.ts';
import { purgeJob } from '../storage/cleaner/purge-job.ts';
import { extentJob } from '../storage/manager/side-copies.ts';
import { loadJob } from '../storage/recovery/load.ts';
import { inspectJob } from '../storage/recovery/reindex.ts';
import { checkRangeJob } from '../storage/scan/check-range.ts';
import { readMarkersJob } from '../storage/scan/read-markers.ts';
import { recordTimesJob } from '../storage/scan/record-times.ts';

serveJobs([
  extentJob,
  loadJob,
  inspectJob,
  checkRangeJob,
  readMarkersJob,
  cleanJob,
  purgeJob,
  recordTimesJob,
  purgeCopyJob,
  checkJob,
  countJob,
  expiredJob,
  timestampJob,
  contentsJob,
  pickJob,
]);
