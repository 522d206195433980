// Writes text to a new test broker and reads it back, and prints the times and the process's peak memory.
// Arguments: RECORDS VALUE_BYTES [ANOTHER_KLAMM_TESTING]
import assert from 'node:assert/strict';

const { startTestBroker } = await import(process.argv[4] ?? 'klamm/testing');
const [count, valueBytes] = process.argv.slice(2).map(Number);
const filler = Buffer.alloc(valueBytes);
const records = Array.from({ length: count }, (_, at) => ({ value: filler.fill(`${at} `).toString() }));
const broker = await startTestBroker({ topics: ['t'] });
const [startMs, cpuBefore] = [performance.now(), process.cpuUsage()];
await broker.produce('t', records);
const writtenMs = performance.now();
const stored = await broker.read('t');
const [endMs, { user, system }] = [performance.now(), process.cpuUsage(cpuBefore)];
const peakBytes = process.resourceUsage().maxRSS * 1024;
await broker.close();
assert.equal(stored.length, count);
assert.ok(stored.every(({ value, offset }, at) => offset === at && value === records[at].value));
console.log(
  JSON.stringify({ writeMs: writtenMs - startMs, readMs: endMs - writtenMs, cpuMs: (user + system) / 1000, peakBytes }),
);
