import type { Command } from 'commander';
import { repeated, withConnectFlags } from '../flags.ts';

const NOTES = `
Removes every record that has any of the keys or headers, as far as it was written before the order, from every replica,
the remote store and side copies. Other records keep their offsets. It needs Delete on each topic. Without --execute it
only lists, and names the keys that match nothing.

With --execute the brokers store an order, which has the keys only as digests, and which goes on if this command ends.
The exit code is 0 once the bytes are gone everywhere, 2 if something could not be reached, and 1 for an error.

Examples:
  klamm erase --key customer-17
  klamm erase --key customer-17 --header customer=17 --topic orders --execute --json > receipt.json
  klamm erase --keys-file requests.csv --keys-column email --execute
  klamm erase --list`;

export function defineErase(program: Command): void {
  const command = program
    .command('erase')
    .description('remove every record with a key or a header, from all copies, and print a receipt')
    .option('--key <text>', 'a key, as UTF-8 text; can be repeated', repeated)
    .option('--key-hex <digits>', "a key's bytes in hexadecimal; can be repeated", repeated)
    .option('--keys-file <file>', 'a file with a key on each line; can be repeated', repeated)
    .option('--keys-column <title|number>', "if that file is a table: the keys' column, by number if it has no titles")
    .option('--header <name=value>', 'records that have this header; can be repeated', repeated)
    .option('--topic <name>', 'only this topic; can be repeated (default: all but the internal ones)', repeated)
    .option('--execute', 'remove the records, which cannot be undone')
    .option('--wait <duration>', 'how long to wait for a broker that goes away meanwhile (default: 1m)')
    .option('--list', 'list the stored orders')
    .option('--receipt <order>', 'wait for a stored order, and print its receipt')
    .option('--forget <order>', 'remove a finished order and its digests from the metadata')
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (flags) => (await import('../admin/erase.ts')).erase(flags));
}
