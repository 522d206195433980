import type { Command } from 'commander';

const NOTES = `
Prints what kafka-dump-log prints, for .log, .index, .timeindex, .txnindex, .snapshot and .checkpoint files.
It only reads, so a broker may be running. Both ends of a filter's range count.

Examples:
  klamm dump-log --print-data-log --files orders-0/00000000000000000000.log
  klamm dump-log --key customer-17 --from-time "2h ago" orders-0/*.log
  klamm dump-log --offsets-decoder --json __consumer_offsets-*/*.log | jq .value`;

export function defineDumpLog(program: Command): void {
  program
    .command('dump-log')
    .description("print the contents of a partition's files")
    .argument('[file...]', "files to dump, after those of --files; a partition's directory stands for its segments")
    .option('--files <file,...>', 'files to dump, separated by commas')
    .option('--deep-iteration', 'show records as well as batches')
    .option('--print-data-log', 'show keys and values too, as every decoder does')
    .option('--skip-record-metadata', 'show nothing of a record but its key and value')
    .option('--max-bytes <size>', 'read only this much of each log')
    .option('--key-decoder-class [class]', 'StringDecoder, IntegerDecoder, LongDecoder, or DefaultDecoder for hex')
    .option('--value-decoder-class [class]', 'the same, for values')
    .option('--offsets-decoder', 'decode __consumer_offsets')
    .option('--transaction-log-decoder', 'decode __transaction_state')
    .option('--cluster-metadata-decoder', 'decode __cluster_metadata')
    .option('--remote-log-metadata-decoder', "decode Kafka's __remote_log_metadata")
    .option('--share-group-state-decoder', "decode Kafka's __share_group_state")
    .option('--verify-index-only', 'check an index against its log, and show only what is wrong')
    .option('--index-sanity-check', "check only an index's length and its ends")
    .option('--max-message-size <size>', 'the largest batch that an index may point to', '5MiB')
    .option('--from-offset <offset>', 'show only records from this offset on')
    .option('--to-offset <offset>', 'show only records up to this offset')
    .option('--from-time <time>', 'show only records with a timestamp at or after this time')
    .option('--to-time <time>', 'show only records with a timestamp at or before this time')
    .option('--key <key>', 'show only records with this key, and their data')
    .option('--json', 'print one JSON object on each line')
    .addHelpText('after', NOTES)
    .action(async (paths, flags) => (await import('../dump-log.ts')).dumpLog(paths, flags));
}
