import { pathToFileURL } from 'node:url';
import type { Cluster } from '../../../client/cluster.ts';
import { HTTP_LISTENER } from '../../../http/listener.ts';
import { addressesOf } from '../../../library/embedded.ts';
import { createMachine } from '../../../node/machine.ts';
import { startBroker } from '../../../node/start-broker.ts';
import { descriptorLimit } from '../../../platform/disk/node-disk.ts';
import { temporaryDir } from '../../../platform/disk/temporary-dir.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { createLogger } from '../../../platform/logger.ts';
import { bind } from '../../../platform/net/node-network.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { type Interrupt, watchInterrupts } from '../interrupt.ts';
import { printLines, remark } from '../output.ts';
import { GROUPS, TOPICS } from './script.ts';
import { readerFor, setUp, TICK_MS, write } from './traffic.ts';

const HOST = '127.0.0.1';
const READ_EVERY_MS = 1000;

/** What a broker does every few minutes, this one does every few seconds. */
const CONFIGS = {
  'remote.log.storage.system.enable': 'true',
  'remote.log.manager.task.interval.ms': '3000',
  'log.initial.task.delay.ms': '0',
  'log.retention.check.interval.ms': '2000',
  'log.cleaner.backoff.ms': '2000',
  'log.segment.delete.delay.ms': '1000',
  'offsets.topic.num.partitions': '1',
  'offsets.topic.segment.bytes': '1048576',
};

/** A visitor may delete a topic or a group, and the rest goes on. Each cause is told once. */
async function repeat(
  cluster: Cluster,
  interrupt: Interrupt,
  everyMs: number,
  step: () => Promise<void>,
): Promise<void> {
  let lastCause = '';
  while (!interrupt.hasCome) {
    await step().catch((error: unknown) => {
      if (!(error instanceof KlammError)) throw error;
      if (error.message !== lastCause && !interrupt.hasCome) remark(messageOf(error));
      lastCause = error.message;
    });
    await cluster.sleep(everyMs);
  }
}

/** Not 9092, where real clients may be looking; and not 0, so that the console can name it in its commands. */
async function freePort(): Promise<number> {
  const binding = await bind({ host: HOST, port: 0 }, { onAccept: (socket) => socket.destroy(), onError() {} });
  binding.close();
  return binding.port;
}

export async function demo(port: number | undefined): Promise<void> {
  const interrupt = watchInterrupts();
  // Both go when the process exits.
  const [data, store] = [temporaryDir('klamm-demo-'), temporaryDir('klamm-demo-store-')];
  const settings = new Map(Object.entries(CONFIGS));
  settings.set('log.dirs', data.path).set('klamm.remote.url', pathToFileURL(store.path).href);
  settings.set('listeners', `PLAINTEXT://${HOST}:${await freePort()}`);
  if (port !== undefined) settings.set(HTTP_LISTENER, `${HOST}:${port}`);
  const logger = { ...createLogger((line) => process.stderr.write(line), 'text'), info: () => {} };
  const broker = await startBroker({ machine: createMachine(logger), settings, descriptorLimit: descriptorLimit() });
  const { bootstrapServers, httpUrl } = addressesOf(broker, settings);
  try {
    await withCluster(propertiesOf({ bootstrapServer: bootstrapServers }), async (cluster) => {
      await setUp(cluster);
      await printLines([
        `Open ${httpUrl}/`,
        '',
        ...TOPICS.map(({ name, shows }) => `  ${name.padEnd(10)}${shows}`),
        '',
        `Kafka's clients can connect to ${bootstrapServers}. Ctrl-C stops the demo, and removes ${data.path}.`,
      ]);
      const playing = Promise.all([
        repeat(cluster, interrupt, TICK_MS, () => write(cluster, TOPICS, cluster.clock.wallMs(), TICK_MS)),
        ...GROUPS.map((group) => repeat(cluster, interrupt, READ_EVERY_MS, readerFor(cluster, group))),
      ]);
      await Promise.race([playing, interrupt.arrival]);
    });
  } finally {
    await broker.close();
  }
}
