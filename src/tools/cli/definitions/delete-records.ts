import type { Command } from 'commander';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

const NOTES = `
Records below each offset are deleted. An offset of -1 deletes all.

Examples:
  klamm delete-records --topic orders --partition 0 --offset 500
  echo '{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":500}]}' > cut.json
  klamm delete-records --offset-json-file cut.json`;

export interface DeleteRecordsFlags extends ConnectFlags {
  offsetJsonFile?: string;
  topic?: string;
  partition?: number;
  offset?: number;
}

export function defineDeleteRecords(program: Command): void {
  const command = program
    .command('delete-records')
    .description('delete the oldest records of partitions, as kafka-delete-records does')
    .option('--offset-json-file <file>', 'the partitions, and the first offset to keep in each')
    .option('--topic <name>', 'in place of the file: the topic of one partition')
    .option('--partition <id>', 'its number', whole(0, 2 ** 31 - 1))
    .option('--offset <offset>', 'the first offset to keep in it', whole(-1));
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags: DeleteRecordsFlags) => (await import('../admin/delete-records.ts')).deleteRecords(flags));
}
