import type { Command } from 'commander';
import { repeated, withConnectFlags } from '../flags.ts';

const NOTES = `
A mirror copies another cluster's topics with every record at its offset, and their configs, ACLs and groups' offsets.
The brokers do the work, as consumers of the source. Mirrored topics refuse writes until --stop, which waits until the
copy has all that the source has, and otherwise exits with 1 and changes nothing. It needs Alter on the cluster.

Examples:
  klamm mirror --create --name old --source kafka-1:9092,kafka-2:9092 --source-config source.properties
  klamm mirror --describe
  klamm mirror --stop --name old`;

export function defineMirror(program: Command): void {
  const command = program
    .command('mirror')
    .description('follow another cluster with the same offsets, and take over from it')
    .option('--create', 'begin to follow the source')
    .option('--alter', "change a mirror's --source, --source-config or --include")
    .option('--describe', "show each partition's lag, and what does not follow")
    .option('--stop', 'catch up, take the last offsets, abort open transactions and open the topics for writing')
    .option('--name <name>', "the mirror's name")
    .option('--source <host:port>', 'brokers of Kafka 2.1 or later, or of Klamm, with commas between')
    .option('--source-config <file>', "a file of Kafka's client properties, for the source's TLS and SASL")
    .option('--include <pattern>', 'only the topics whose whole names match; can be repeated (default: all)', repeated)
    .option('--wait <duration>', 'how long --stop waits for the copy to catch up (default: 15s, and 0 with --force)')
    .option('--force', 'stop even if the copy is behind, and give up what it lacks')
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags) => (await import('../admin/mirror.ts')).mirror(flags));
}
