import { type Command, Option } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, reject, whole, withConnectFlags, withOlderNames } from './shared.ts';

const NOTES = `
It waits for new records unless told where to start. Without --group it joins no group and stores nothing.
In a pipe, bytes are exact. On a terminal, control characters show as escapes.

Formatter properties: print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key,
print.value, key.separator, line.separator, headers.separator, null.literal, and key.deserializer,
value.deserializer and headers.deserializer.

Examples:
  klamm consume --topic orders --from-beginning --until-end | wc -l
  klamm consume --topic orders --from-time '15m ago' --formatter-property print.key=true
  klamm consume --topic orders --partition 2 --offset 731 --max-messages 1 --json`;

export interface ConsumeFlags extends ConnectFlags {
  topic?: string;
  include?: string;
  partition?: number;
  offset?: string;
  fromBeginning?: true;
  fromTime?: string;
  untilEnd?: true;
  maxMessages?: number;
  timeoutMs?: number;
  group?: string;
  isolationLevel?: string;
  json?: true;
  formatter?: string;
  formatterProperty?: string[];
  formatterConfig?: string;
  keyDeserializer?: string;
  valueDeserializer?: string;
  skipMessageOnError?: true;
}

export function defineConsume(program: Command): void {
  const formatting = ['formatter', 'formatterProperty', 'formatterConfig', 'keyDeserializer', 'valueDeserializer'];
  const command = program
    .command('consume')
    .description("print a topic's records, as kafka-console-consumer does")
    .option('--topic <name>', 'the topic')
    .option('--include <pattern>', 'every topic that a regular expression matches, new ones too')
    .addOption(new Option('--partition <id>', 'only this partition').argParser(whole(0)).conflicts('include'))
    .option('--from-beginning', 'start at the oldest record, or where the group stands')
    .addOption(new Option('--offset <offset>', 'start at earliest, latest or a number').conflicts('fromBeginning'))
    .addOption(
      new Option('--from-time <time>', 'start at a date, at "2h ago", or at milliseconds since 1970').conflicts([
        'fromBeginning',
        'offset',
      ]),
    )
    .option('--until-end', 'stop where the partitions ended at the start')
    .option('--max-messages <count>', 'stop after this many records', whole(-1))
    .option('--timeout-ms <ms>', 'stop once no record has come for this long', whole(-1))
    .option('--group <id>', 'share the partitions with this group, and commit what was printed')
    .option('--isolation-level <level>', 'read_uncommitted (the default), or read_committed')
    .addOption(new Option('--json', 'print each record whole, as a line of JSON').conflicts(formatting))
    .option('--formatter-property <key=value>', 'what to print; can be repeated', repeated)
    .option('--formatter-config <file>', 'a file of formatter properties')
    .option('--formatter <class>', "only Kafka's default, DefaultMessageFormatter")
    .option('--key-deserializer <class>', "Kafka's for String, UUID, Boolean, Short, Integer, Long, Float or Double")
    .option('--value-deserializer <class>', 'the same, for values')
    .option('--skip-message-on-error', 'pass over a record that its deserializer cannot read');
  withOlderNames(withConnectFlags(command), {
    '--consumer.config': '--command-config',
    '--consumer-property': '--command-property',
    '--property': '--formatter-property',
    '--whitelist': '--include',
  });
  reject(command, { '--enable-systest-events': "it serves only Kafka's own system tests" })
    .addHelpText('after', NOTES)
    .action(async (flags: ConsumeFlags) => (await import('../records/consume.ts')).consume(flags));
}
