// The commands that report on a broker or a directory.

import { type Command, InvalidArgumentError, Option } from 'commander';
import { MAX_PORT } from '../../../config/hosts.ts';
import { repeated, whole, withConnectFlags, withRegistryFlags } from '../flags.ts';

const MAX_INT = 2 ** 31 - 1;
const SCOPE = "a topic of a running Klamm; or a log directory or partition directory of Klamm's or Kafka's";
const ON_PATHS = 'A path is only read, and a broker may be running on it. Write ./name for one that could be a topic.';

const EXPLAIN_NOTES = `
With no argument, it sums up the topics of a running Klamm.
${ON_PATHS}

Examples:
  klamm explain orders
  klamm explain orders --set retention.ms=1d
  klamm explain --set klamm.log.dir.max.bytes=100GB
  klamm explain /var/lib/kafka/orders-0 --config /etc/kafka/server.properties`;

const DOCTOR_NOTES = `
It changes nothing. It exits with 0 if it finds nothing, 2 if it finds something, and 1 if it could not look.
${ON_PATHS}

Examples:
  klamm doctor
  klamm doctor /var/lib/kafka --config /etc/kafka/server.properties`;

const PLAN_NOTES = `
With a topic, it measures the rate and the size of its records, and each flag replaces what was measured.

Examples:
  klamm plan --message-size 1KiB --rate 5000/s --retention 7d --partitions 12 --replication-factor 3
  klamm plan --message-size 300 --rate 200/s --keys 5000000
  klamm plan orders --retention 30d --local-retention 2h`;

const COMPACT_NOTES = `
It rolls the active segments and cleans whatever the dirty ratio. min.compaction.lag.ms and delete.retention.ms hold.

Example:
  klamm compact users`;

function aboveZero(text: string): number {
  if (Number(text) > 0 && Number(text) <= MAX_INT) return Number(text);
  throw new InvalidArgumentError('Give a number above 0.');
}

function withScopeFlags(command: Command): Command {
  command
    .option('--json', 'print JSON')
    .option('--local', 'in a cluster, only the replicas and groups of the broker that is asked')
    .option('--topic <name>', 'only this topic of a log directory')
    .option('--config <server.properties>', "the broker's configs, which no directory holds")
    .option('--override <key=value>', "one of the broker's configs, over --config; can be repeated", repeated);
  return withConnectFlags(command);
}

export function defineReports(program: Command): void {
  const explain = program
    .command('explain')
    .description('say why each segment is still on disk, and when it will be deleted')
    .argument('[topic|path]', SCOPE)
    .option(
      '--set <key=value>',
      'show what a topic config would do, or with no topic a broker config; can be repeated',
      repeated,
    )
    .option('--partition <number>', 'only this partition', whole(0, MAX_INT))
    .option('--all', 'list every partition, segment and internal topic, however many')
    .option('--summary', 'for a log directory, only the table of its topics');
  withScopeFlags(explain)
    .addHelpText('after', EXPLAIN_NOTES)
    .action(async (argument, flags) => (await import('../reports/explain.ts')).explain(argument, flags));

  const doctor = program
    .command('doctor')
    .description('find what will lose records or fill the disk, and the command that fixes each')
    .argument('[topic|path]', SCOPE);
  withScopeFlags(doctor)
    .addHelpText('after', DOCTOR_NOTES)
    .action(async (argument, flags) => (await import('../reports/doctor.ts')).doctor(argument, flags));

  const plan = program
    .command('plan')
    .description('work out the disk that a topic needs')
    .argument('[topic|path]', `what to measure: ${SCOPE}`)
    .option('--message-size <size>', "a record's key, value and headers, such as 1KiB")
    .option('--rate <rate>', 'over all partitions, in records or bytes, such as 5000/s, 2000000/d or 10MiB/s')
    .option('--retention <duration>', 'such as 7d; short for --set retention.ms=7d')
    .option('--local-retention <duration>', 'tier the topic, and keep only this much on the local disk')
    .option('--partitions <count>', "the number of partitions (default: 1, or the topic's)", whole(1, MAX_INT))
    .option(
      '--replication-factor <count>',
      "the replicas of each partition (default: the topic's in a cluster, the broker's, or 1)",
      whole(1, 32_767),
    )
    .option('--keys <count>', 'the distinct keys of a compacted topic', whole(1))
    .option('--batch-records <count>', 'the records in a batch (default: as one Java producer)', whole(1, MAX_INT))
    .option('--compression-ratio <ratio>', 'such as 4, for a quarter of the size (default: 1)', aboveZero)
    .option('--set <key=value>', 'a topic config, such as segment.bytes=256MiB; can be repeated', repeated);
  withScopeFlags(plan)
    .addHelpText('after', PLAN_NOTES)
    .action(async (argument, flags) => (await import('../reports/plan.ts')).plan(argument, flags));

  const compact = program
    .command('compact')
    .description('compact a topic of a running Klamm now, and say what that freed')
    .argument('<topic>', 'a topic whose cleanup.policy has compact')
    .option('--partition <number>', 'only this partition', whole(0, MAX_INT))
    .option('--json', 'print JSON');
  withConnectFlags(compact)
    .addHelpText('after', COMPACT_NOTES)
    .action(async (topic, flags) => (await import('../reports/compact.ts')).compact(topic, flags));
}

const CONSOLE_NOTES = `
A directory is only read, and a broker may be running on it. The address is on loopback, and has a secret in it.
A running Klamm serves its own console. With no directory, this prints that one's address.

Examples:
  klamm console /var/lib/kafka --config /etc/kafka/server.properties
  klamm console --bootstrap-server localhost:19092`;

const DEMO_NOTES = `
Its topics roll, expire, compact and move to remote storage within seconds. Ctrl-C stops it, and removes its data.

Example:
  klamm demo --port 8080`;

export function defineConsole(program: Command): void {
  const command = program
    .command('console')
    .description('show segments, records, groups and configs in a browser')
    .argument('[directory]', "a log directory of Klamm's or Kafka's")
    .option('--port <number>', 'where to serve it (default: a free one)', whole(0, MAX_PORT))
    .option('--config <server.properties>', "the broker's configs, which no directory holds")
    .option('--override <key=value>', "one of the broker's configs, over --config; can be repeated", repeated);
  withConnectFlags(withRegistryFlags(command))
    .addHelpText('after', CONSOLE_NOTES)
    .action(async (directory, flags) => (await import('../console.ts')).showConsole(directory, flags));

  program
    .command('demo')
    .description('run a temporary broker with live traffic, to watch in the console')
    .option('--port <number>', "the console's (default: 9292, or a free one)", whole(0, MAX_PORT))
    .addHelpText('after', DEMO_NOTES)
    .action(async ({ port }: { port?: number }) => (await import('../demo/demo.ts')).demo(port));
}

const KEYS_NOTES = `
It reads every committed record, in bounded memory. Beyond 100,000 different keys, their number is an
estimate, and a count may show as a range. A path holds a slash, and is read without a broker or a lock.
Only a path shows the deleted records whose bytes are still in the files.

Examples:
  klamm keys orders --from-time '1h ago'
  klamm keys accounts --key alice
  klamm keys /var/lib/kafka --topic accounts --key alice --value | jq .`;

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
  withConnectFlags(withRegistryFlags(command))
    .addHelpText('after', KEYS_NOTES)
    .action(async (subject, flags) => (await import('../reports/keys.ts')).keys(subject, flags));
}

const METRICS_NOTES = `
A name is one of Kafka's JMX names or a Prometheus name. Both take * and ?.

Examples:
  klamm metrics
  klamm metrics kafka.log:type=Log,name=NumLogSegments,topic=settlements,partition=0 --value
  klamm metrics 'kafka.log:type=LogCleanerManager,*'
  klamm metrics '*consumergroup*' --json`;

export function defineMetrics(program: Command): void {
  const command = program
    .command('metrics')
    .description("print a running Klamm's metrics")
    .argument('[name...]', 'the metrics to print (default: all)');
  withConnectFlags(command)
    .option('--json', 'print JSON, with both names of each metric')
    .addOption(new Option('--value', 'print only the values, one on a line').conflicts('json'))
    .addHelpText('after', METRICS_NOTES)
    .action(async (names, flags) => (await import('../metrics.ts')).metrics(names, flags));
}
