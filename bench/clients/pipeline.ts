// Consume, transform and produce exactly once, with franz-go: see test/clients/go/pipeline.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { lazy } from '../../src/platform/lazy.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { temporaryDir } from '../../test/support/leftovers.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { until } from '../../test/support/until.ts';
import type { Line } from '../line.ts';
import { events } from '../load/events.ts';
import { FILL_BATCH_RECORDS, fillTopic, PARTITIONS, recordCountOf } from '../load/produce.ts';
import { withTopic } from '../topics.ts';
import { formatCount, MB } from '../units.ts';
import { costOf } from '../usage.ts';
import { untilCoordinating } from './coordinators.ts';

const MODULE = fileURLToPath(new URL('../../test/clients/go', import.meta.url));
const SOURCE = 'to-copy';
const SOURCE_BYTES = 22 * MB;
const RECORDS_PER_TRANSACTION = 1000;
/** A run has too few transactions to get the coordinators' code compiled. */
const WARM_UP = { pipelines: 8, transactions: 500, recordsPerTransaction: 10 };

const program = lazy(async () => {
  const path = join(temporaryDir(), 'pipeline');
  await outputOf(runCommand(['go', 'build', '-C', MODULE, '-buildvcs=false', '-o', path, './pipeline'])).catch(
    (cause) => {
      if (cause.code !== 'ENOENT') throw cause;
      throw new Error(
        'clients:franz needs `go` on the PATH. Install Go 1.21 or later, or run scripts/install-clients.sh.',
      );
    },
  );
  return path;
});

async function copy(broker: BrokerProcess, topic: string, count: number, perTransaction: number) {
  const command = [await program(), broker.address, SOURCE, topic, `${count}`, `${perTransaction}`];
  const [seconds, transactions] = (await outputOf(runCommand(command))).split(' ').map(Number);
  return { seconds, transactions };
}

/** With another client than the one that wrote. */
async function checkCopiedOnce(broker: BrokerProcess, topic: string, count: number) {
  const read = async (isolation: string, format: string) => {
    const settings = [
      '-X',
      `isolation.level=${isolation}`,
      '-X',
      'fetch.wait.max.ms=10',
      '-X',
      'queued.min.messages=10000000',
    ];
    const text = await outputOf(
      runCommand(['kcat', '-b', broker.address, '-Ceq', '-t', topic, '-f', format, ...settings]),
    );
    return text.split('\n').slice(0, -1);
  };
  // Kafka acknowledges a commit before it has written the markers.
  for (let partition = 0; partition < PARTITIONS; partition++) {
    await until('the last transaction to end', async () => {
      const { lastStableOffset, highWatermark } = await broker.fetch(topic, 0, { partition, maxBytes: 1 });
      return lastStableOffset === highWatermark;
    });
  }
  const copies = await read('read_committed', '%k %s\n');
  const values = events(FILL_BATCH_RECORDS, 100).map((value) => `${value}`.toUpperCase());
  const due = new Set<string>();
  for (let partition = 0; partition < PARTITIONS; partition++) {
    for (let at = 0; at < count / PARTITIONS; at++) due.add(`${partition}:${at} ${values[at % values.length]}`);
  }
  assert(copies.length === count && copies.every((one) => due.delete(one)), 'Not every record was copied exactly once');
  assert((await read('read_uncommitted', '\n')).length > count, 'The aborted transaction left nothing to hide');
}

export const pipelineLine: Line = {
  name: 'franz',
  async prepare(broker, scale) {
    await program();
    await fillTopic(broker, SOURCE, SOURCE_BYTES * scale);
    await untilCoordinating(broker);
    const { pipelines, transactions, recordsPerTransaction } = WARM_UP;
    const count = Math.ceil(transactions * scale) * recordsPerTransaction;
    const warmUp = () =>
      withTopic(broker, { partitions: PARTITIONS }, (topic) => copy(broker, topic, count, recordsPerTransaction));
    await Promise.all(Array.from({ length: pipelines }, warmUp));
  },
  measure: (broker) =>
    withTopic(broker, { partitions: PARTITIONS }, async (topic) => {
      const count = await recordCountOf(broker, SOURCE);
      let run = { seconds: NaN, transactions: NaN };
      const { cpuSeconds } = await costOf(broker, async () => {
        run = await copy(broker, topic, count, RECORDS_PER_TRANSACTION);
      });
      await checkCopiedOnce(broker, topic, count);
      const title = `franz-go group, transactions of ${formatCount(RECORDS_PER_TRANSACTION)} records`;
      return [
        { title, unit: 'records/s', value: count / run.seconds },
        { title, unit: 'broker CPU ms per transaction', value: (1000 * cpuSeconds) / run.transactions },
      ];
    }),
};
