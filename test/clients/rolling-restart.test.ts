import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { until } from '../support/until.ts';
import { PATIENT, startProgram } from './support.ts';

const PARTITIONS = 6;

interface Placed {
  partition: number;
  offset: number;
  value: string;
}

const textOf = ({ partition, offset, value }: Placed) => `${partition}:${offset}=${value}`;
const tool = (name: string, ...args: string[]) => javaCommand(QUICK_JVM, `org.apache.kafka.tools.${name}`, ...args);

it.each(['classic', 'consumer'])(
  'loses nothing in a rolling restart under the verifiable producer and a %s consumer',
  async (protocol) => {
    const cluster = await startCluster({ settings: { 'min.insync.replicas': 2 } });
    onTestFinished(() => cluster.close());
    await cluster.createTopic('rolled', { partitions: PARTITIONS });
    const common = ['--bootstrap-server', cluster.bootstrapServers, '--topic', 'rolled'];
    // The tool's own default is to give a record up at the first error.
    const retrying = join(cluster.broker(1).scratch, 'producer.properties');
    writeFileSync(retrying, 'retries=2147483647\nenable.idempotence=true\nbatch.size=200\n');

    const [acknowledged, consumed, errors]: string[][] = [[], [], []];
    let commits = 0;
    const producer = startProgram(
      tool('VerifiableProducer', ...common, '--acks', '-1', '--throughput', '200', '--command-config', retrying),
      (line) => {
        const event = JSON.parse(line);
        if (event.name === 'producer_send_success') acknowledged.push(textOf(event));
        if (event.name === 'producer_send_error') errors.push(line);
      },
    );
    const grouped = ['--group-id', 'readers', '--group-protocol', protocol, '--reset-policy', 'earliest', '--verbose'];
    startProgram(tool('VerifiableConsumer', ...common, ...grouped), (line) => {
      const event = JSON.parse(line);
      if (event.name === 'record_data') consumed.push(textOf(event));
      if (event.name === 'offsets_committed' && event.success) commits++;
    });
    const untilBusy = () => {
      const before = { count: acknowledged.length, commits };
      return until('more records', () => acknowledged.length > before.count + 100 && commits > before.commits, PATIENT);
    };

    await untilBusy();
    for (const broker of cluster.brokers) {
      expect(await broker.stop()).toBe(0);
      await untilBusy();
      await broker.start();
      await cluster.untilInSync();
      await untilBusy();
    }
    const errorsWhileRolling = [...errors];
    producer.child.kill('SIGTERM');
    await producer.exited;
    await until('the consumer to finish', () => new Set(consumed).size >= acknowledged.length, PATIENT);

    expect(errorsWhileRolling).toEqual([]);
    expect(new Set(acknowledged.map((text) => text.split(':')[0])).size).toBe(PARTITIONS);
    // Each is read once: a coordinator that moves keeps its members and their offsets.
    expect(consumed.sort()).toEqual(acknowledged.sort());
  },
);
