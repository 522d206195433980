import type { Command } from 'commander';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

const NOTES = `
A partition takes no writes while its end is unknown: its directory or the end of its log is gone, or it was restored from
the remote store. If you have the lost files, stop the broker and put them back. Otherwise this gives them up.

The partition goes on a billion offsets beyond the highest that any replica or group is known to have reached, so that
none is given out twice. Consumers step over the gap. Without --execute it only lists.

Examples:
  klamm accept-loss
  klamm accept-loss --topic orders --partition 0 --execute`;

export interface AcceptLossFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  nextOffset?: number;
  execute?: boolean;
  json?: boolean;
}

export function defineAcceptLoss(program: Command): void {
  const command = program
    .command('accept-loss')
    .description('list the partitions whose end is unknown, and let them take writes again')
    .option('--topic <name>', 'only this topic')
    .option('--partition <id>', 'only this partition of it', whole(0, 2 ** 31 - 1))
    .option('--next-offset <offset>', "for one partition whose true end you know: its next record's offset", whole(0))
    .option('--execute', 'give up the lost records')
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags: AcceptLossFlags) => (await import('../admin/accept-loss.ts')).acceptLoss(flags));
}
