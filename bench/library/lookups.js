// Looks up single records in an `openLog`, by offset and by time, and then reads it through. It prints
// the microseconds for each record.
// Arguments: DIRECTORY RECORDS RECORDS_PER_APPEND LOOKUPS
import assert from 'node:assert/strict';
import { openLog } from 'klamm';

const [count, perAppend, lookups] = process.argv.slice(3).map(Number);
const FIRST_MS = 1_700_000_000_000;
const log = await openLog(process.argv[2], { 'klamm.write.caching': true });
for (let first = 0; first < count; first += perAppend) {
  const numbers = Array.from({ length: Math.min(perAppend, count - first) }, (_, at) => first + at);
  await log.append(numbers.map((number) => ({ value: `${number}`.padEnd(100), timestamp: FIRST_MS + number })));
}
await log.flush();

/** The first of two rounds is not counted. */
async function microsecondsOf(find) {
  for (let round = 0; ; round++) {
    const { user, system } = process.cpuUsage();
    for (let at = 0; at < lookups; at++) {
      const number = (at * 7919 + round) % count;
      assert.equal(await find(number), number);
    }
    const spent = process.cpuUsage({ user, system });
    if (round === 1) return (spent.user + spent.system) / lookups;
  }
}

const byOffset = await microsecondsOf(async (number) => {
  for await (const { offset } of log.read(number)) return offset;
});
const byTime = await microsecondsOf((number) => log.offsetForTime(FIRST_MS + number));

let inOrder;
for (let round = 0; round < 2; round++) {
  const before = process.cpuUsage();
  let number = 0;
  for await (const { offset } of log.read()) assert.equal(offset, number++);
  assert.equal(number, count);
  const { user, system } = process.cpuUsage(before);
  inOrder = (user + system) / count;
}
await log.close();
console.log(JSON.stringify({ byOffset, byTime, inOrder }));
