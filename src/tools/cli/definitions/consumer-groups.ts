import { type Command, Option } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

const NOTES = `
A reset changes nothing without --execute, and only while the group has no members.

Examples:
  klamm consumer-groups --describe --group billing
  klamm consumer-groups --list --state stable,empty
  klamm consumer-groups --reset-offsets --group billing --topic orders --by-duration 2h --execute`;

export interface GroupsFlags extends ConnectFlags {
  list?: true;
  describe?: true;
  delete?: true;
  resetOffsets?: true;
  deleteOffsets?: true;
  validateRegex?: string;
  group?: string[];
  allGroups?: true;
  topic?: string[];
  allTopics?: true;
  offsets?: true;
  members?: true;
  state?: string | true;
  type?: string | true;
  verbose?: true;
  toEarliest?: true;
  toLatest?: true;
  toCurrent?: true;
  toOffset?: number;
  shiftBy?: number;
  toDatetime?: string;
  byDuration?: string;
  fromFile?: string;
  dryRun?: true;
  execute?: true;
  export?: true;
  timeout?: number;
}

export function defineConsumerGroups(program: Command): void {
  const command = program
    .command('consumer-groups')
    .description('list and describe groups, and move or delete their offsets, as kafka-consumer-groups does')
    .option('--list', 'list groups')
    .option('--describe', 'show offsets and lag, members, or state')
    .option('--delete', 'delete groups and their offsets')
    .option('--reset-offsets', "move a group's offsets")
    .option('--delete-offsets', "delete one group's offsets in some topics")
    .option('--validate-regex <pattern>', 'check that a subscription pattern is valid RE2')
    .option('--group <id>', 'a group; can be repeated', repeated)
    .addOption(new Option('--all-groups', 'every group of consumers').conflicts('group'))
    .option('--topic <name[:partitions]>', 'a topic, or some partitions as in orders:0,1; can be repeated', repeated)
    .addOption(new Option('--all-topics', 'every partition in which the group has an offset').conflicts('topic'))
    .addOption(
      new Option('--offsets', 'describe offsets and lag, which is the default').conflicts(['members', 'state']),
    )
    .addOption(new Option('--members', 'describe the members').conflicts('state'))
    .option('--state [states]', 'describe or list the state; with a value, list only groups in those states')
    .option('--type [types]', 'list the protocol, classic or consumer; with a value, only groups of those')
    .option('--verbose', 'describe epochs and assignments too')
    .option('--to-earliest', 'reset to the start of the log')
    .option('--to-latest', 'reset to the end of the log')
    .option('--to-current', 'keep each offset, and give the end to partitions that have none')
    .option(
      '--to-offset <offset>',
      'reset to this offset, or to the nearest in the log',
      whole(-Number.MAX_SAFE_INTEGER),
    )
    .option('--shift-by <count>', 'move forward or, if negative, back', whole(-Number.MAX_SAFE_INTEGER))
    .option('--to-datetime <time>', 'reset to a time, as in 2026-01-31T09:30:00.000, in UTC unless it has a zone')
    .option('--by-duration <duration>', 'reset to this long ago, as in PT2H or 2h')
    .addOption(
      new Option('--from-file <file>', 'reset to the offsets that --export wrote').conflicts(['topic', 'allTopics']),
    )
    .addOption(new Option('--dry-run', 'only show the new offsets, which is the default').conflicts('execute'))
    .option('--execute', 'store the new offsets')
    .option('--export', 'print the new offsets as CSV')
    .option('--timeout <ms>', 'how long each request goes on trying', whole(1, 2 ** 31 - 1));
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags: GroupsFlags) => (await import('../admin/consumer-groups.ts')).consumerGroups(flags));
}
