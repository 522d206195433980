// Appends to an `openLog` on its defaults, and prints the records and the seconds. An equal round before is not
// counted. Arguments: DIRECTORY SECONDS WRITERS RECORDS_PER_APPEND
import assert from 'node:assert/strict';
import { openLog } from 'klamm';
import { events } from '../load/events.ts';
import { secondsOf } from '../usage.ts';
import { checkSynced } from './syncs.ts';

const directory = process.argv[2];
const [seconds, writerCount, recordCount] = process.argv.slice(3).map(Number);
const records = events(recordCount, 100).map((value) => ({ value }));
const log = await openLog(directory);
let acknowledged = 0;

async function write(deadlineMs: number) {
  do {
    await log.append(recordCount === 1 ? records[0] : records);
    acknowledged += recordCount;
  } while (performance.now() < deadlineMs);
}

function round() {
  const deadlineMs = performance.now() + 1000 * seconds;
  return secondsOf(() => Promise.all(Array.from({ length: writerCount }, () => write(deadlineMs))));
}

await round();
const uncounted = acknowledged;
const tookSeconds = await round();
checkSynced(directory, '');
assert.equal(log.endOffset, acknowledged, 'The log does not end where it was acknowledged');
const lastValues = [];
for await (const { value } of log.read(acknowledged - recordCount)) lastValues.push({ value });
assert.deepEqual(lastValues, records, 'The last append reads back changed');
await log.close();
console.log(`${acknowledged - uncounted} ${tookSeconds}`);
