// Both copy from a Kafka: `klamm mirror` into Klamm, and MirrorMaker 2 into a second Kafka.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { installed } from '../../test/support/kafka-install.ts';
import { spawnChild } from '../../test/support/leftovers.ts';
import { outputOf } from '../../test/support/run-command.ts';
import { runKlamm } from '../../test/support/run-klamm.ts';
import { until } from '../../test/support/until.ts';
import { KAFKA_JVM, withBroker } from '../brokers.ts';
import type { Group } from '../line.ts';
import { fillTopic, recordCountOf } from '../load/produce.ts';
import { flushDisk } from '../topics.ts';
import { formatSize, GB, MB } from '../units.ts';
import { costOf, type Process } from '../usage.ts';

const TOPIC = 'mirrored';
/** This share of the copy is not timed, which leaves out the start and the warming up of MirrorMaker. */
const UNTIMED_SHARE = 0.25;
const PATIENT = { timeoutMs: 300_000, everyMs: 20 };

/** With a task for each core, and large batches, since its default of 16 KB is slower. */
function startMirrorMaker(source: BrokerProcess, target: BrokerProcess) {
  const file = join(target.scratch, 'mm2.properties');
  const internalTopics = ['config.storage', 'offset.storage', 'status.storage', 'offset-syncs.topic'];
  const settings = [
    'clusters=old,new',
    `old.bootstrap.servers=${source.address}`,
    `new.bootstrap.servers=${target.address}`,
    'old->new.enabled=true',
    `old->new.topics=${TOPIC}`,
    'replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy',
    'emit.heartbeats.enabled=false',
    'emit.checkpoints.enabled=false',
    'plugin.discovery=service_load',
    'tasks.max=2',
    'new.producer.batch.size=524288',
    'old.consumer.max.poll.records=10000',
    'replication.factor=1',
    ...internalTopics.map((kind) => `${kind}.replication.factor=1`),
  ];
  writeFileSync(file, settings.join('\n'));
  const classPath = (['launchers', 'kafka-4.3', 'mirror-maker'] as const).map((name) => join(installed(name), '*'));
  const main = 'org.apache.kafka.connect.mirror.MirrorMaker';
  return spawnChild(['java', ...KAFKA_JVM, '-cp', classPath.join(delimiter), main, file], { stdio: 'ignore' });
}

async function timeCopy(target: BrokerProcess, copiers: Process[], count: number, sizeBytes: number) {
  const copied = (wanted: number) => async () => {
    const found = await recordCountOf(target, TOPIC).catch(() => 0);
    return found >= wanted && found;
  };
  const untimed = await until('the copy to begin', copied(count * UNTIMED_SHARE), PATIENT);
  const { seconds, cpuSeconds } = await costOf(copiers, () => until('the copy to end', copied(count), PATIENT));
  assert.equal(await recordCountOf(target, TOPIC), count, 'Not every record was copied once');
  const bytes = sizeBytes * (1 - untimed / count);
  const title = `Mirror ${formatSize(sizeBytes)} of 100 B records from Kafka`;
  return [
    { title, unit: 'MB/s', value: bytes / MB / seconds },
    { title, unit: 'CPU s per GB, apart from the source', value: cpuSeconds / (bytes / GB) },
  ];
}

export const mirror: Group = {
  name: 'mirror',
  lines: [
    {
      name: 'copy',
      runs: 3,
      ownBroker: () => ({}),
      measure: (target, scale) =>
        withBroker('kafka', { nodeFlags: undefined }, async (source) => {
          await fillTopic(source, TOPIC, GB * scale);
          await flushDisk(source);
          const count = await recordCountOf(source, TOPIC);
          if (target.kind === 'klamm') {
            const where = ['--source', source.address, '--bootstrap-server', target.address];
            const [figures] = await Promise.all([
              timeCopy(target, [target], count, GB * scale),
              outputOf(runKlamm('mirror', '--create', '--name', 'old', ...where)),
            ]);
            return figures;
          }
          const { child, exited } = startMirrorMaker(source, target);
          return timeCopy(target, [target, child], count, GB * scale).finally(() => {
            child.kill('SIGKILL');
            return exited;
          });
        }),
    },
  ],
};
