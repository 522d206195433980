import type { Command } from 'commander';
import { repeated } from '../options.ts';
import type { VerifyFlags } from '../verify.ts';

const NOTES = `
Checks checksums, offsets, indexes, epochs, snapshots and checkpoints, in a directory of Klamm's or Kafka's.
Without --repair it only reads, so a broker may be running. A repair keeps a copy of every file that it changes.

Exit codes:
  0  sound, or repaired with nothing lost    3  records are damaged or missing
  1  it could not run                        4  repaired, but records were lost
  2  only derived files are wrong

Examples:
  klamm verify ./klamm-data
  klamm verify --repair /var/lib/kafka/orders-0
  klamm verify ./klamm-data --remote server.properties`;

export function defineVerify(program: Command): void {
  program
    .command('verify')
    .description('check a log directory for damage, and repair it')
    .argument('<directory>', "one of log.dirs, or a partition's directory")
    .option('--repair', 'rebuild what is derived, and salvage the good batches; the broker must be stopped')
    .option('--drop-doubtful', 'with --repair, give up whole records whose offsets cannot be known')
    .option('--deep', 'also decompress every batch and walk its records')
    .option(
      '--remote [server.properties]',
      'also download and check the remote tier, in the store that the configs name',
    )
    .option('--override <key=value>', 'with --remote, set one config; can be repeated', repeated)
    .option('--json', 'print the report as JSON')
    .addHelpText('after', NOTES)
    .action(async (path: string, flags: VerifyFlags) => {
      const { runVerify } = await import('../verify.ts');
      await runVerify(path, flags);
    });
}
