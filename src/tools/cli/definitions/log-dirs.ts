import type { Command } from 'commander';
import { type ConnectFlags, withConnectFlags } from './shared.ts';

const NOTES = `
The last line is JSON.

Example:
  klamm log-dirs --describe --topic-list orders | tail -1 | jq '[.brokers[].logDirs[].partitions[].size] | add'`;

export interface LogDirsFlags extends ConnectFlags {
  topicList?: string;
  brokerList?: string;
}

export function defineLogDirs(program: Command): void {
  const command = program
    .command('log-dirs')
    .description('show the size of each partition in each log directory, as kafka-log-dirs does')
    .option('--describe', 'describe the directories, which is also the default')
    .option('--topic-list <names>', 'only these topics, with commas between')
    .option('--broker-list <ids>', 'only these brokers, with commas between');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags: LogDirsFlags) => (await import('../admin/log-dirs.ts')).logDirs(flags));
}
