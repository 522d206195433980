import { type Command, Option } from 'commander';
import { type ConnectFlags, reject, withConnectFlags } from './shared.ts';

const NOTES = `
Prints topic:partition:offset. A partition with no record as recent as the time is left out.

Examples:
  klamm get-offsets --topic orders --time earliest
  klamm get-offsets --topic-partitions 'orders:0-3,pay.*' --time '2h ago'`;

const TIMES =
  'latest (-1), earliest (-2), max-timestamp (-3), earliest-local (-4), latest-tiered (-5), ' +
  'earliest-pending-upload (-6), milliseconds since 1970, a date, or "2h ago"';

export interface GetOffsetsFlags extends ConnectFlags {
  topic?: string;
  partitions?: string;
  topicPartitions?: string;
  time: string;
  excludeInternalTopics?: true;
}

export function defineGetOffsets(program: Command): void {
  const rules = 'patterns, each with :N, :FROM-, :-BELOW or :FROM-BELOW if not all its partitions are meant';
  const command = program
    .command('get-offsets')
    .description("show partitions' offsets at their ends or at a time, as kafka-get-offsets does")
    .option('--topic <pattern>', 'a topic or a regular expression (default: all)')
    .option('--partitions <ids>', 'only these partitions, with commas between')
    .addOption(new Option('--topic-partitions <rules>', rules).conflicts(['topic', 'partitions']))
    .option('--time <time>', TIMES, 'latest')
    .option('--exclude-internal-topics', 'leave out the topics of groups and transactions');
  reject(withConnectFlags(command), { '--broker-list <addresses>': 'use --bootstrap-server' })
    .addHelpText('after', NOTES)
    .action(async (flags: GetOffsetsFlags) => (await import('../admin/get-offsets.ts')).getOffsets(flags));
}
