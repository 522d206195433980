import type { Command } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

const NOTES = `
Each key goes where Java's producer would send it, in its order, with its timestamps and headers. Aborted records
are left out. After a kill, the same command goes on where it stopped, and no record arrives twice.

To cut over: start with --follow, stop the source's producers, press Ctrl-C, and wait for "holds all". Then
point producers and consumers at the target. Nothing else may write to it before.

Examples:
  klamm repartition orders orders-v2 --partitions 24
  klamm repartition orders orders-v2 --follow --until-idle 1m`;

export interface RepartitionFlags extends ConnectFlags {
  partitions?: number;
  replicationFactor?: number;
  config?: string[];
  follow?: true;
  untilIdle?: string;
  allowExpiry?: true;
  json?: true;
}

export function defineRepartition(program: Command): void {
  const command = program
    .command('repartition')
    .description('copy a topic into one with another number of partitions')
    .argument('<from>', 'the source, which is only read')
    .argument('<to>', "the target, which is created with the source's configs if it is missing")
    .option('--partitions <count>', "the target's partitions", whole(1, 2 ** 31 - 1))
    .option('--replication-factor <count>', "a new target's replicas (default: the source's)", whole(1, 32_767))
    .option('--config <key=value>', "a new target's config, over the source's; can be repeated", repeated)
    .option('--follow', 'go on copying new records until SIGINT or SIGTERM, and then copy the rest')
    .option('--until-idle <duration>', 'follow, and also finish once the source has been quiet this long')
    .option('--allow-expiry', "copy even records that the target's retention will delete at once")
    .option('--json', 'print the result as JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (from: string, to: string, flags: RepartitionFlags) => {
      await (await import('../records/repartition.ts')).repartition(from, to, flags);
    });
}
