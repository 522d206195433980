import { createMachine } from '../../node/machine.ts';
import { startBroker } from '../../node/start-broker.ts';
import { descriptorLimit } from '../../platform/disk/node-disk.ts';
import { createLogger, type Logger } from '../../platform/logger.ts';
import { readBrokerConfigs } from './broker-configs.ts';
import { mistake } from './flags.ts';
import { watchInterrupts } from './interrupt.ts';

export interface StartFlags {
  override?: string[];
  testing?: true;
  brokers?: number;
}

/** Resolves at the first signal. A later signal ends the process at once, for a stop that hangs. */
function stopSignal(logger: Logger): Promise<void> {
  return watchInterrupts({
    onFirst: (signal) => logger.info(`Stopping on ${signal}`),
    onSecond(signal) {
      logger.warn(`Stopping at once on a second ${signal}. The next start will recover the logs.`);
      process.exit(1);
    },
  }).arrival;
}

/** Runs a broker until a signal stops it. */
export async function start(
  path: string | undefined,
  { override: overrides = [], testing, brokers }: StartFlags,
): Promise<void> {
  if (brokers !== undefined && !testing)
    throw mistake(
      '--brokers needs --testing. For a cluster that keeps its data, start each broker with klamm.etcd.endpoints.',
    );
  // The broker outlives a reader of its log, such as `head`.
  process.stdout.on('error', () => {});
  const logger = createLogger((line) => process.stdout.write(line), process.stdout.isTTY ? 'text' : 'json');
  const settings = readBrokerConfigs(path, overrides, (warning) => logger.warn(warning));

  // A signal during the start waits for the start to finish, so that the stop is clean.
  const stopping = stopSignal(logger);
  const broker = testing
    ? await (await import('../../testing/serve.ts')).serveTestBroker(settings, logger, brokers)
    : await startBroker({ machine: createMachine(logger), settings, descriptorLimit: descriptorLimit() });
  const failure = await Promise.race([stopping, ...('failure' in broker ? [broker.failure] : [])]);
  if (failure) throw failure;
  await broker.close();
  logger.info('Stopped');
}
