import type { Command } from 'commander';
import type { ImportFlags } from '../import.ts';
import { repeated } from '../options.ts';
import { whole } from './shared.ts';

const NOTES = `
For a ZooKeeper-era directory, or one broker's share of a cluster. A single KRaft node's directory needs no
import: klamm start opens it. The sources are only read. If an import is interrupted, run it again.
Of a partition that is in several sources, the most advanced replica is taken.

Examples:
  klamm import /var/lib/kafka --to /var/lib/klamm
  klamm import broker1/data broker2/data --to data --config retention.ms=2592000000 --config users:cleanup.policy=compact`;

export function defineImport(program: Command): void {
  program
    .command('import')
    .description("make a single node from the partition directories in Kafka's log directories")
    .argument('<source...>', 'log directories of stopped brokers of one cluster')
    .option('--to <directory>', 'the new log directory', './klamm-data')
    .option('--node-id <id>', "the new node's node.id", whole(0, 2 ** 31 - 1), 1)
    .option('--topic <name>', 'import only this topic, besides offsets and transactions; can be repeated', repeated)
    .option('--config <[topic:]key=value>', 'a topic config, for one topic or for all; can be repeated', repeated)
    .option('--dry-run', 'show what would be imported, and write nothing')
    .option('--json', 'print the report as JSON')
    .addHelpText('after', NOTES)
    .action(async (sources: string[], flags: ImportFlags) => {
      const { importDirectories } = await import('../import.ts');
      await importDirectories(sources, flags);
    });
}
