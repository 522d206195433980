import { type Command, Option } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, reject, whole, withConnectFlags, withOlderNames } from './shared.ts';

const NOTES = `
Each line of standard input is one record, byte for byte. Keys go where Java's producer sends them.
The command succeeds only if every record was acknowledged.

Reader properties: parse.key, key.separator (tab), parse.headers, headers.delimiter (tab),
headers.separator (,), headers.key.separator (:), null.marker, ignore.error.

Examples:
  echo hello | klamm produce --topic greetings
  klamm produce --topic prices --reader-property parse.key=true --reader-property key.separator== < prices.txt
  klamm consume --topic a --from-beginning --until-end --json | klamm produce --topic b --json`;

export interface ProduceFlags extends ConnectFlags {
  topic: string;
  partition?: number;
  json?: true;
  readerProperty?: string[];
  readerConfig?: string;
  lineReader?: string;
  compressionCodec?: string;
  requestRequiredAcks?: string;
  sync?: true;
  timeout?: number;
  batchSize?: number;
  maxMemoryBytes?: number;
  messageSendMaxRetries?: number;
  retryBackoffMs?: number;
  requestTimeoutMs?: number;
  maxBlockMs?: number;
  metadataExpiryMs?: number;
}

export function defineProduce(program: Command): void {
  const command = program
    .command('produce')
    .description('write lines of standard input to a topic, as kafka-console-producer does')
    .requiredOption('--topic <name>', 'the topic, which the broker may create')
    .option('--partition <id>', 'write everything to this partition', whole(0))
    .addOption(new Option('--json', 'read what `consume --json` prints').conflicts(['readerProperty', 'readerConfig']))
    .option('--reader-property <key=value>', 'how to split a line; can be repeated', repeated)
    .option('--reader-config <file>', 'a file of reader properties')
    .option('--line-reader <class>', "only Kafka's default, LineMessageReader")
    .addOption(new Option('--compression-codec [codec]', 'none, gzip, snappy, lz4 or zstd').preset('gzip'))
    .option('--request-required-acks <acks>', 'all, 1 or 0 (default: all)')
    .option('--sync', 'wait for each record before sending the next')
    .option('--timeout <ms>', 'how long a record waits for others to fill its batch (default: 0)', whole(0))
    .option('--batch-size <bytes>', "the most for one batch (default: 90% of the topic's limit, up to 1 MiB)", whole(0))
    .option('--max-memory-bytes <bytes>', 'the most to hold unsent (default: 32 MiB)', whole(1))
    .option('--message-send-max-retries <count>', 'retries of one batch (default: until --max-block-ms)', whole(0))
    .option('--retry-backoff-ms <ms>', 'the wait before the first retry (default: 20)', whole(0))
    .option('--request-timeout-ms <ms>', 'the wait for one answer (default: 30000)', whole(1))
    .option('--max-block-ms <ms>', 'how long a batch or a look-up goes on trying (default: 60000)', whole(1))
    .option('--metadata-expiry-ms <ms>', 'how often to look for new partitions (default: 300000)', whole(0));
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
    .addHelpText('after', NOTES)
    .action(async (flags: ProduceFlags) => (await import('../records/produce.ts')).produce(flags));
}
