import { randomUUID } from 'node:crypto';
import { addressText } from '../../config/hosts.ts';
import { serveDirectory } from '../../http/console/on-directory.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { createLogger } from '../../platform/logger.ts';
import { systemClock } from '../../platform/time/clock.ts';
import { readReportConfigs } from './broker-configs.ts';
import { findByDirectory, findKlamm } from './broker-http.ts';
import { type ConnectFlags, mistake, type RegistryFlags, rejectConnectFlags } from './flags.ts';
import { watchInterrupts } from './interrupt.ts';
import { printLines } from './output.ts';
import { registryOf } from './records/decoding.ts';
import { listGivenPath } from './reports/scope.ts';

interface ConsoleFlags extends ConnectFlags, RegistryFlags {
  port?: number;
  config?: string;
  override?: string[];
}

async function printAddress(flags: ConsoleFlags): Promise<void> {
  if ((flags.port ?? flags.config ?? flags.override) !== undefined) {
    throw mistake('--port, --config and --override are for a directory. A running Klamm serves its own console.');
  }
  if ((flags.schemaRegistry ?? flags.schemaRegistryConfig) !== undefined) {
    throw mistake('--schema-registry is for a directory. For a running Klamm, set klamm.console.schema.registry.url.');
  }
  const target = await findKlamm(flags, 'Or give the path of its log directory.');
  await printLines([`${target.tls ? 'https' : 'http'}://${addressText(target)}/`]);
}

export async function showConsole(path: string | undefined, flags: ConsoleFlags): Promise<void> {
  if (path === undefined) return printAddress(flags);
  rejectConnectFlags(flags);
  const { directory, only } = listGivenPath(path);
  const registry = await registryOf(flags);
  const interrupt = watchInterrupts();
  const logger = createLogger((line) => process.stderr.write(line), 'text');
  const served = await serveDirectory({
    machine: { disk: nodeDisk, clock: systemClock, logger },
    path: directory,
    settings: readReportConfigs(flags),
    registry,
    port: flags.port ?? 0,
    secret: randomUUID().replaceAll('-', ''),
  });
  const running = await findByDirectory(directory);
  await printLines([
    `The console for ${directory} is at ${served.url}${only ? `#/topics/${only.topic}/${only.partition}` : ''}`,
    ...(running ? [`A Klamm is running on it, and its own console is live: http://${addressText(running)}/`] : []),
    'It only reads. Ctrl-C stops it.',
  ]);
  await interrupt.arrival;
  served.close();
}
