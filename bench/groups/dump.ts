import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { pathOf } from '../../src/storage/format/file-names.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { javaCommand } from '../../test/support/kafka-install.ts';
import { spawnChild } from '../../test/support/leftovers.ts';
import { KLAMM_COMMAND } from '../../test/support/run-klamm.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { FILL_BATCH_RECORDS } from '../load/produce.ts';
import { flushDisk } from '../topics.ts';
import { formatSize, GB, MB } from '../units.ts';
import { secondsOf } from '../usage.ts';

const TOPIC = 'dumped';
const IN_FLIGHT = 64;
const MEMORY_POLL_MS = 20;

const COMMANDS = {
  klamm: () => [...KLAMM_COMMAND, 'dump-log'],
  // The heap that Kafka's script gives its tools.
  kafka: () => javaCommand(['-Xmx256M'], 'org.apache.kafka.tools.DumpLogSegments'),
};

async function fillSegment(broker: BrokerProcess, sizeBytes: number): Promise<string> {
  const batch = eventBatch(FILL_BATCH_RECORDS, 100);
  await broker.createTopic(TOPIC);
  for (let left = Math.ceil(sizeBytes / batch.length); left > 0; left -= IN_FLIGHT) {
    await Promise.all(Array.from({ length: Math.min(left, IN_FLIGHT) }, () => broker.append(TOPIC, batch)));
  }
  await broker.stop();
  await flushDisk(broker);
  return pathOf(`${broker.directory}/${TOPIC}-0`, 0, '.log');
}

/** The peak is the last that could be read before the process ended. */
async function runDump(command: string[]) {
  const hash = createHash('sha256');
  let peakMb = 0;
  const seconds = await secondsOf(async () => {
    const { child, exited } = spawnChild(command, { stdio: ['ignore', 'pipe', 'inherit'] });
    child.stdout?.on('data', (chunk) => hash.update(chunk));
    const poll = setInterval(() => {
      const status = child.exitCode === null ? readFileSync(`/proc/${child.pid}/status`, 'utf8') : '';
      peakMb = Math.max(peakMb, (Number(/^VmHWM:\s+(\d+)/m.exec(status)?.[1] ?? 0) * 1024) / MB);
    }, MEMORY_POLL_MS);
    assert.equal(await exited.finally(() => clearInterval(poll)), 0, 'The dump has to succeed');
  });
  return { seconds, peakMb, digest: hash.digest('hex') };
}

function line(name: string, what: string, sizeFor: (scale: number) => number, ...flags: string[]): Line {
  return {
    name,
    ownBroker: () => ({}),
    async measure(broker, scale): Promise<Figure[]> {
      const path = await fillSegment(broker, sizeFor(scale));
      assert(statSync(path).size >= sizeFor(scale), 'One segment has to hold it all');
      const args = ['--files', path, ...flags];
      const { seconds, peakMb, digest } = await runDump([...COMMANDS[broker.kind](), ...args]);
      const other = await runDump([...COMMANDS[broker.kind === 'klamm' ? 'kafka' : 'klamm'](), ...args]);
      assert.equal(digest, other.digest, 'Both tools have to print the same');
      const title = `dump-log, ${formatSize(sizeFor(scale))} ${what}`;
      return [
        { title, unit: 's', value: seconds },
        { title, unit: 'peak MB', value: peakMb },
      ];
    },
  };
}

export const dump: Group = {
  name: 'dump',
  lines: [
    line('small', 'with records', () => MB / 10, '--print-data-log'),
    line('large', 'of batches only', (scale) => GB * scale),
  ],
};
