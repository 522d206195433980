import { type Command, Option } from 'commander';
import { type ConnectFlags, whole, withConnectFlags } from './shared.ts';

const NOTES = `
It reads every committed record, in bounded memory. Beyond 100,000 different keys, their number is an
estimate, and a count may show as a range. A path holds a slash, and is read without a broker or a lock.

Examples:
  klamm keys orders --from-time '1h ago'
  klamm keys accounts --key alice
  klamm keys /var/lib/kafka --topic accounts --key alice --value | jq .`;

export interface KeysFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  fromTime?: string;
  top: number;
  key?: string;
  keyHex?: string;
  value?: true;
  json?: true;
}

export function defineKeys(program: Command): void {
  const command = program
    .command('keys')
    .description("show a topic's hottest keys and its skew, or one key's latest value and history")
    .argument('<topic|path>', "a topic on a broker, a log directory, or a partition's directory")
    .option('--topic <name>', 'the topic in a log directory')
    .option('--partition <id>', 'read only this partition', whole(0))
    .option('--from-time <time>', 'read only records since a date, "2h ago", or milliseconds since 1970')
    .option('--top <count>', "how many keys, or how many of one key's records, to show", whole(1, 10_000), 10)
    .option('--key <text>', 'show this key')
    .addOption(new Option('--key-hex <digits>', 'the same, for a key that is not text').conflicts('key'))
    .addOption(new Option('--value', "print only the key's latest value, byte for byte").conflicts('json'))
    .option('--json', 'print the report as JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (subject: string, flags: KeysFlags) => (await import('../records/keys.ts')).keys(subject, flags));
}
