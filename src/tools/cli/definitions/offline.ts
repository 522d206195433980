// The commands that check or make a log directory.
import type { Command } from 'commander';
import { repeated, whole } from '../flags.ts';

const VERIFY_NOTES = `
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
    .addHelpText('after', VERIFY_NOTES)
    .action(async (path, flags) => (await import('../verify.ts')).runVerify(path, flags));
}

const IMPORT_NOTES = `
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
    .addHelpText('after', IMPORT_NOTES)
    .action(async (sources, flags) => (await import('../import.ts')).importDirectories(sources, flags));
}

const RESTORE_NOTES = `
It takes the configs that klamm start takes, needs the broker stopped, and only reads the store. If it is
interrupted, run it again. It exits with 2 if it has restored what it could, and names what is lacking.

With --from it makes an empty broker into a new node, or the first broker of a new cluster, from a backup.
Without it, it rebuilds an empty broker's tiered topics from the remote tier, where their records stay.
With --local it downloads those and turns their tiering off, as Kafka needs.

Examples:
  klamm restore server.properties --from /mnt/backups
  klamm restore server.properties --from s3://bucket/prefix --to-time 2026-01-31T09:30:00Z --topic orders --dry-run
  klamm restore server.properties
  klamm restore server.properties --local --topic orders`;

export function defineRestore(program: Command): void {
  program
    .command('restore')
    .description('make a node from a backup, or rebuild or download tiered topics from the remote store')
    .argument('[server.properties]', "the broker's configs")
    .option('--override <key=value>', 'set one config; can be repeated', repeated)
    .option('--from <url>', 'where the backups are, as klamm backup --to was told')
    .option('--backup <id>', 'with --from, this backup (default: the latest)')
    .option('--to-time <time>', 'with --from, stop at this moment, such as 2026-01-31T09:30:00Z or "2h ago"')
    .option('--skip-erasure <order>', 'with --from, go on without an order to erase that the store has lost', repeated)
    .option('--local', 'download the remote segments, and turn tiering off')
    .option('--topic <name>', 'only this topic; can be repeated', repeated)
    .option('--cluster-id <id>', 'which cluster, if the store holds several')
    .option('--dry-run', 'show what would be restored')
    .option('--json', 'print the report as JSON')
    .addHelpText('after', RESTORE_NOTES)
    .action(async (path, flags) => {
      if (flags.from === undefined) return (await import('../restore.ts')).restoreTopics(path, flags);
      return (await import('../backup/restore.ts')).restoreBackup(path, flags);
    });
}
