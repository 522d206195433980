import { type Command, Option } from 'commander';
import { amount, repeated, whole, withConnectFlags } from '../flags.ts';

const NOTES = `
A reset needs --dry-run or --execute. It works, as deleting does, only while the group has no members.

Examples:
  klamm share-groups --describe --group workers
  klamm share-groups --describe --group workers --members --verbose
  klamm share-groups --reset-offsets --group workers --topic jobs --to-earliest --execute`;

export function defineShareGroups(program: Command): void {
  const command = program
    .command('share-groups')
    .description('list and describe share groups, and reset or delete their offsets, as kafka-share-groups does')
    .option('--list', 'list share groups')
    .option('--describe', 'show start offsets and lag, members, or state')
    .option('--delete', 'delete share groups and their offsets')
    .option('--reset-offsets', "reset one group's start offsets")
    .option('--delete-offsets', "delete one group's offsets in some topics")
    .option('--group <id>', 'a share group; can be repeated', repeated)
    .addOption(new Option('--all-groups', 'every share group').conflicts('group'))
    .option('--topic <name[:partitions]>', 'a topic or, for a reset, orders:0,1; can be repeated', repeated)
    .addOption(new Option('--all-topics', 'every partition that the group has').conflicts('topic'))
    .addOption(new Option('--offsets', 'describe offsets, which is the default').conflicts(['members', 'state']))
    .addOption(new Option('--members', 'describe the members').conflicts('state'))
    .option('--state [states]', 'describe or list the state; with a value, list only groups in those states')
    .option('--verbose', 'describe epochs too')
    .option('--to-earliest', 'reset to the start of the log')
    .option('--to-latest', 'reset to the end of the log')
    .option('--to-current', 'keep each start offset, and give the end to partitions that have none')
    .option(
      '--to-offset <offset>',
      'reset to this offset, or to the nearest in the log',
      whole(-Number.MAX_SAFE_INTEGER),
    )
    .option('--to-datetime <time>', 'reset to a time, as in 2026-01-31T09:30:00.000, in UTC unless it has a zone')
    .addOption(
      new Option('--from-file <file>', 'reset to the offsets that --export wrote').conflicts(['topic', 'allTopics']),
    )
    .option('--dry-run', 'only show the new offsets')
    .option('--execute', 'store the new offsets')
    .option('--export', 'print the new offsets as CSV')
    .addOption(new Option('--json', 'print JSON').conflicts('export'))
    .option('--timeout <ms>', 'how long each request goes on trying', amount('duration', 1, 2 ** 31 - 1));
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags) => (await import('../admin/share-groups.ts')).shareGroups(flags));
}
