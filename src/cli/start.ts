import { createMachine } from '../app/machine.ts';
import { startBroker } from '../app/start-broker.ts';
import { createLogger, type Logger } from '../platform/logger.ts';
import { descriptorLimit } from '../platform/node-disk.ts';
import { readBrokerSettings } from './broker-settings.ts';

/** A terminal and `npm start` each pass on the same Ctrl-C, which must not count as a second one. */
const ECHO_MS = 1000;

/** Resolves at the first signal. A later one ends the process at once, for a stop that hangs. */
function stopSignal(logger: Logger): Promise<void> {
  return new Promise((resolve) => {
    let firstMs: number | undefined;
    const onSignal = (signal: string): void => {
      if (firstMs === undefined) {
        firstMs = performance.now();
        logger.info(`Stopping on ${signal}`);
        resolve();
      } else if (performance.now() - firstMs > ECHO_MS) {
        logger.warn(`Stopping at once on a second ${signal}. The next start will recover the logs.`);
        process.exit(1);
      }
    };
    process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
  });
}

/** Runs a broker until a signal stops it. */
export async function start(path: string | undefined, overrides: readonly string[], isTesting = false): Promise<void> {
  const { settings, warnings } = readBrokerSettings(path, overrides);

  // The broker outlives a reader of its log, such as `head`.
  process.stdout.on('error', () => {});
  const logger = createLogger((line) => process.stdout.write(line), process.stdout.isTTY ? 'text' : 'json');
  for (const warning of warnings) logger.warn(warning);

  // A signal during the start waits for it, so that the stop is a clean one.
  const stopping = stopSignal(logger);
  const broker = isTesting
    ? await (await import('../testing/serve.ts')).serveTestBroker(settings, logger)
    : await startBroker({ machine: createMachine(logger), settings, descriptorLimit: descriptorLimit() });
  const failure = await Promise.race([stopping, ...('failure' in broker ? [broker.failure] : [])]);
  if (failure) throw failure;
  await broker.close();
  logger.info('Stopped');
}
