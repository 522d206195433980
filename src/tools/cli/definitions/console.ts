import type { Command } from 'commander';
import { MAX_PORT } from '../../../config/hosts.ts';
import { repeated } from '../options.ts';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

export interface ConsoleFlags extends ConnectFlags {
  port?: number;
  config?: string;
  override?: string[];
}

const CONSOLE_NOTES = `
A directory is only read, and a broker may be running on it. The address is on loopback, and has a secret in it.
A running Klamm serves its own console. With no directory, this prints that one's address.

Examples:
  klamm console /var/lib/kafka --config /etc/kafka/server.properties
  klamm console --bootstrap-server localhost:19092`;

const DEMO_NOTES = `
Its topics roll, expire, compact and move to remote storage within seconds. Ctrl-C stops it, and removes its data.

Example:
  klamm demo --port 8080`;

export function defineConsole(program: Command): void {
  const command = program
    .command('console')
    .description('show segments, records, groups and configs in a browser')
    .argument('[directory]', "a log directory of Klamm's or Kafka's")
    .option('--port <number>', 'where to serve it (default: a free one)', whole(0, MAX_PORT))
    .option('--config <server.properties>', "the broker's configs, which no directory holds")
    .option('--override <key=value>', "one of the broker's configs, over --config; can be repeated", repeated);
  withConnectFlags(command)
    .addHelpText('after', CONSOLE_NOTES)
    .action(async (directory: string | undefined, flags: ConsoleFlags) =>
      (await import('../console.ts')).showConsole(directory, flags),
    );

  program
    .command('demo')
    .description('run a temporary broker with live traffic, to watch in the console')
    .option('--port <number>', "the console's (default: 9292, or a free one)", whole(0, MAX_PORT))
    .addHelpText('after', DEMO_NOTES)
    .action(async ({ port }: { port?: number }) => (await import('../demo/demo.ts')).demo(port));
}
