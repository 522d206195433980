// The commands that write, read and copy records.

import { type Command, Option } from 'commander';
import { amount, reject, repeated, whole, withConnectFlags, withOlderNames, withRegistryFlags } from '../flags.ts';

const PRODUCE_NOTES = `
Each line of standard input is one record, byte for byte. Keys go where Java's producer sends them.
The command succeeds only if every record was acknowledged.

With --json, a record keeps its partition, timestamp and headers. The command stops at a copied record that
may have been aborted, or that the topic would restamp or at once delete. A file is checked whole beforehand.

Reader properties: parse.key, key.separator (tab), parse.headers, headers.delimiter (tab),
headers.separator (,), headers.key.separator (:), null.marker, ignore.error.

Examples:
  echo hello | klamm produce --topic greetings
  klamm produce --topic prices --reader-property parse.key=true --reader-property key.separator== < prices.txt
  klamm export --topic a --to a.jsonl && klamm produce --topic b --json < a.jsonl`;

export function defineProduce(program: Command): void {
  const command = program
    .command('produce')
    .description('write lines of standard input to a topic, as kafka-console-producer does')
    .requiredOption('--topic <name>', 'the topic, which the broker may create')
    .option('--partition <id>', 'write everything to this partition', whole(0))
    .addOption(
      new Option('--json', 'read the JSON Lines of `export` or `consume --json`').conflicts([
        'readerProperty',
        'readerConfig',
      ]),
    )
    .addOption(
      new Option('--repartition', 'with --json, place records by their keys, whatever "partition" says').conflicts(
        'partition',
      ),
    )
    .option('--allow-expiry', "with --json, copy even records that the topic's retention will delete at once")
    .option('--reader-property <key=value>', 'how to split a line; can be repeated', repeated)
    .option('--reader-config <file>', 'a file of reader properties')
    .option('--line-reader <class>', "only Kafka's default, LineMessageReader")
    .addOption(new Option('--compression-codec [codec]', 'none, gzip, snappy, lz4 or zstd').preset('gzip'))
    .option('--request-required-acks <acks>', 'all, 1 or 0 (default: all)')
    .option('--sync', 'wait for each record before sending the next')
    .option(
      '--timeout <ms>',
      'how long a record waits for others to fill its batch (default: 0)',
      amount('duration', 0),
    )
    .option(
      '--batch-size <bytes>',
      "the most for one batch (default: 90% of the topic's limit, up to 1 MiB)",
      amount('size', 0),
    )
    .option('--max-memory-bytes <bytes>', 'the most to hold unsent (default: 32 MiB)', amount('size', 1))
    .option('--message-send-max-retries <count>', 'retries of one batch (default: until --max-block-ms)', whole(0))
    .option('--retry-backoff-ms <ms>', 'the wait before the first retry (default: 20)', amount('duration', 0))
    .option('--request-timeout-ms <ms>', 'the wait for one response (default: 30000)', amount('duration', 1))
    .option(
      '--max-block-ms <ms>',
      'how long a batch or a look-up goes on trying (default: 60000)',
      amount('duration', 1),
    )
    .option(
      '--metadata-expiry-ms <ms>',
      'how often to look for new partitions (default: 300000)',
      amount('duration', 0),
    );
  withOlderNames(withConnectFlags(command), {
    '--producer.config': '--command-config',
    '--producer-property': '--command-property',
    '--property': '--reader-property',
    '--max-partition-memory-bytes': '--batch-size',
  });
  reject(command, {
    '--socket-buffer-size <bytes>': 'the system sizes socket buffers, so leave it out',
    '--broker-list <addresses>': 'use --bootstrap-server',
  })
    .addHelpText('after', PRODUCE_NOTES)
    .action(async (flags) => (await import('../records/produce.ts')).produce(flags));
}

function withFilterFlags(command: Command): Command {
  return command
    .option('--until-time <time>', 'only records from before this time')
    .option('--key <text>', 'only records with this key')
    .addOption(new Option('--key-hex <digits>', 'the same, for a key that is not text').conflicts('key'))
    .option('--contains <text>', 'only records whose key or value has this text; can be repeated', repeated)
    .option('--header <name[=value]>', 'only records with this header; can be repeated', repeated);
}

const CONSUME_NOTES = `
It waits for new records unless told where to start. Without --group it joins no group and stores nothing.
In a pipe, bytes are exact. On a terminal, control characters show as escapes.
A record has to pass every filter. With --until-time, it stops at the partitions' ends once that time has come.

Formatter properties: print.timestamp, print.topic, print.partition, print.offset, print.epoch, print.headers,
print.key, print.value, key.separator, line.separator, headers.separator, null.literal, and key.deserializer,
value.deserializer and headers.deserializer.

Examples:
  klamm consume --topic orders --from-beginning --until-end | wc -l
  klamm consume --topic orders --from-time '15m ago' --formatter-property print.key=true
  klamm consume --topic orders --partition 2 --offset 731 --max-messages 1 --json
  klamm consume --topic orders,refunds --from-time '2h ago' --until-time '1h ago' --contains A-1042 --json
  klamm consume --topic orders --from-beginning --schema-registry http://localhost:8081`;

export function defineConsume(program: Command): void {
  const formatting = ['formatter', 'formatterProperty', 'formatterConfig', 'keyDeserializer', 'valueDeserializer'];
  const command = program
    .command('consume')
    .description("print a topic's records, as kafka-console-consumer does")
    .option('--topic <name>', 'the topic, or several with commas between; can be repeated', repeated)
    .option('--include <pattern>', 'every topic that a regular expression matches, new ones too')
    .addOption(new Option('--partition <id>', 'only this partition').argParser(whole(0)).conflicts('include'))
    .option('--from-beginning', "start at the oldest record, or at the group's committed offset")
    .addOption(new Option('--offset <offset>', 'start at earliest, latest or a number').conflicts('fromBeginning'))
    .addOption(
      new Option('--from-time <time>', 'start at a date, at "2h ago", or at milliseconds since 1970').conflicts([
        'fromBeginning',
        'offset',
      ]),
    )
    .option('--until-end', 'stop where the partitions ended at the start')
    .option('--max-messages <count>', 'stop after this many records', whole(-1))
    .option('--timeout-ms <ms>', 'stop once no record has come for this long', amount('duration', -1))
    .option('--group <id>', 'share the partitions with this group, and commit what was printed')
    .option('--isolation-level <level>', 'read_uncommitted (the default), or read_committed')
    .addOption(new Option('--json', 'print each record whole, as a line of JSON').conflicts(formatting))
    .option('--formatter-property <key=value>', 'what to print; can be repeated', repeated)
    .option('--formatter-config <file>', 'a file of formatter properties')
    .option('--formatter <class>', "only Kafka's default, DefaultMessageFormatter")
    .option('--key-deserializer <class>', "Kafka's for String, UUID, Boolean, Short, Integer, Long, Float or Double")
    .option('--value-deserializer <class>', 'the same, for values')
    .option('--skip-message-on-error', 'skip a record that its deserializer cannot read');
  withRegistryFlags(withFilterFlags(command));
  withOlderNames(withConnectFlags(command), {
    '--consumer.config': '--command-config',
    '--consumer-property': '--command-property',
    '--property': '--formatter-property',
    '--whitelist': '--include',
  });
  reject(command, { '--enable-systest-events': "it serves only Kafka's own system tests" })
    .addHelpText('after', CONSUME_NOTES)
    .action(async (flags) => (await import('../records/consume.ts')).consume(flags));
}

const EXPORT_NOTES = `
It writes the records that are committed when it starts, by partition and offset. The file gets its name only once
it is whole. \`klamm produce --json\` loads JSON Lines again, byte for byte.

Examples:
  klamm export --topic orders --to orders.parquet
  klamm export --topic orders --to alice.jsonl --key alice --schema-registry http://localhost:8081`;

export function defineExport(program: Command): void {
  const command = program
    .command('export')
    .description("write a topic's committed records to a file of Parquet or JSON Lines")
    .requiredOption('--topic <name>', 'the topic')
    .requiredOption('--to <file>', 'the file, whose name ends in .parquet or .jsonl')
    .addOption(new Option('--format <format>', 'the format, if the name does not tell').choices(['parquet', 'jsonl']))
    .option('--overwrite', 'replace a file that exists')
    .option('--partition <id>', 'only this partition', whole(0))
    .option('--from-time <time>', 'only records since a date, "2h ago", or milliseconds since 1970');
  withRegistryFlags(withFilterFlags(command)).option('--json', 'print the result as JSON');
  withConnectFlags(command)
    .addHelpText('after', EXPORT_NOTES)
    .action(async (flags) => (await import('../records/export.ts')).exportTopic(flags));
}

const REPARTITION_NOTES = `
Each key goes where Java's producer would send it, in its order, with its timestamps and headers. Aborted records
are left out. After a kill, the same command goes on where it stopped, and no record arrives twice.

To cut over: start with --follow, stop the source's producers, press Ctrl-C, and wait for "holds all". Then
point producers and consumers at the target. Nothing else may write to it before.

Examples:
  klamm repartition orders orders-v2 --partitions 24
  klamm repartition orders orders-v2 --follow --until-idle 1m`;

export function defineRepartition(program: Command): void {
  const command = program
    .command('repartition')
    .description('copy a topic into one with another number of partitions')
    .argument('<from>', 'the source, which is only read')
    .argument('<to>', "the target, which is created with the source's configs if it is missing")
    .option('--partitions <count>', "the target's partitions", whole(1, 2 ** 31 - 1))
    .option('--replication-factor <count>', "a new target's replicas (default: the source's)", whole(1, 32_767))
    .option('--config <key=value>', "a new target's config, over the source's; can be repeated", repeated)
    .option('--follow', 'go on copying new records until SIGINT or SIGTERM, and then copy the rest')
    .option('--until-idle <duration>', 'follow, and also finish once the source has been quiet this long')
    .option('--allow-expiry', "copy even records that the target's retention will delete at once")
    .option('--json', 'print the result as JSON');
  withConnectFlags(command)
    .addHelpText('after', REPARTITION_NOTES)
    .action(async (from, to, flags) => {
      await (await import('../records/repartition.ts')).repartition(from, to, flags);
    });
}
