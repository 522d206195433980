import type { Command } from 'commander';
import { type ConnectFlags, withConnectFlags } from './shared.ts';

const NOTES = `
After a restore of etcd, or klamm restore, nothing is deleted until this ends the hold: a config that was changed
after the backup has its old value again. Without --execute it only shows each topic's configs, and what would go.

Examples:
  klamm release
  klamm configs --alter --topic orders --add-config retention.ms=-1
  klamm release --execute`;

export interface ReleaseFlags extends ConnectFlags {
  execute?: boolean;
}

export function defineRelease(program: Command): void {
  const command = program
    .command('release')
    .description('show what retention and compaction would delete after a restore, and let them')
    .option('--execute', 'end the hold on deletion');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags: ReleaseFlags) => (await import('../admin/release.ts')).release(flags));
}
