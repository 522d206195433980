import type { Command } from 'commander';
import { repeated } from '../options.ts';
import type { RestoreFlags } from '../restore.ts';

const NOTES = `
It takes the configs that klamm start takes, needs the broker stopped, and only reads the store.
On an empty broker it rebuilds the tiered topics, whose records stay in the store. With --local it
downloads them and turns their tiering off, as Kafka needs. If it is interrupted, run it again.
It exits with 2 if the store has lost records.

Examples:
  klamm restore server.properties
  klamm restore --override klamm.remote.url=s3://bucket/prefix --dry-run
  klamm restore server.properties --local --topic orders`;

export function defineRestore(program: Command): void {
  program
    .command('restore')
    .description('rebuild tiered topics from the remote store, or bring them back to the disk')
    .argument('[server.properties]', "the broker's configs")
    .option('--override <key=value>', 'set one config; can be repeated', repeated)
    .option('--local', 'download the remote segments, and turn tiering off')
    .option('--topic <name>', 'only this topic; can be repeated', repeated)
    .option('--cluster-id <id>', 'which cluster, if the store holds several')
    .option('--dry-run', 'show what would be restored')
    .option('--json', 'print the report as JSON')
    .addHelpText('after', NOTES)
    .action(async (path: string | undefined, flags: RestoreFlags) => {
      const { restoreTopics } = await import('../restore.ts');
      await restoreTopics(path, flags);
    });
}
