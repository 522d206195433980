import type { Command } from 'commander';
import { repeated, whole } from '../flags.ts';
import type { StartFlags } from '../start.ts';

const NOTES = `
With no configs, Klamm listens on localhost:9092 and keeps its data in ./klamm-data.
Configs have Kafka's names. KAFKA_* variables override the file, and --override overrides both.
SIGTERM and SIGINT stop it cleanly.

Example:
  klamm start --override log.dirs=/var/lib/klamm --override listeners=PLAINTEXT://localhost:19092`;

export function defineStart(program: Command): void {
  program
    .command('start')
    .description('run a broker')
    .argument('[server.properties]', 'a file of configs')
    .option('--override <key=value>', 'set one config; can be repeated', repeated)
    .option('--testing', 'run a test broker: a temporary directory, and controls over HTTP at /testing/')
    .option(
      '--brokers <count>',
      'with --testing, run a cluster of this many, on consecutive ports and with no etcd',
      whole(1),
    )
    .addHelpText('after', NOTES)
    .action(async (path: string | undefined, flags: StartFlags) => (await import('../start.ts')).start(path, flags));
}
