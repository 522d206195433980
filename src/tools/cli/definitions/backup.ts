import type { Command } from 'commander';
import { repeated, whole, withConnectFlags } from '../flags.ts';

const NOTES = `
Copies one consistent cut of a running node or cluster: records, topics, configs, committed offsets, transactions, users,
ACLs and quotas. It sends only what the store lacks, and if it is interrupted, the next run carries on. It needs
ClusterAction on the cluster and Read on every topic. klamm restore --from makes a node of a backup.

The URL is a directory, or any that klamm.remote.url takes. A store's address and keys are the klamm.backup configs,
in --config or --override, or the AWS variables. --list and --verify need no broker, and exit with 2 if a backup is damaged.

Examples:
  klamm backup --to /mnt/backups --keep 30
  klamm backup --to s3://bucket/prefix --override klamm.backup.endpoint=https://minio:9000 --rate 50MiB
  klamm backup --to /mnt/backups --list`;

export function defineBackup(program: Command): void {
  const command = program
    .command('backup')
    .description('back up a running node or cluster, or list and check its backups')
    .option('--to <url>', 'where the backups are (default: klamm.backup.url of --config)')
    .option('--keep <count>', "then remove all but this many of the cluster's latest backups", whole(1))
    .option('--rate <size>', 'read at most this much in a second, such as 50MiB')
    .option('--full', 'build on no earlier backup')
    .option('--list', 'list the backups')
    .option('--verify', 'read the backups through, and check every checksum')
    .option('--backup <id>', 'with --list or --verify, only this backup')
    .option('--cluster-id <id>', "with --list or --verify, only this cluster's backups")
    .option('--forget', 'have the cluster forget the URL, so that erasures no longer try to reach it')
    .option('--config <server.properties>', 'a file with the klamm.backup configs')
    .option('--override <key=value>', 'set one of those configs; can be repeated', repeated)
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags) => (await import('../backup/backup.ts')).backup(flags));
}
