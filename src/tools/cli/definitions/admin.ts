// The commands that administer a running cluster. Most have the flags of Kafka's tool of the same name.

import { type Command, Option } from 'commander';
import { amount, reject, repeated, whole, withConnectFlags } from '../flags.ts';

const TOPICS_NOTES = `
Examples:
  klamm topics --create --topic orders --partitions 6 --config cleanup.policy=compact
  klamm topics --describe --topic 'orders.*'
  klamm topics --alter --topic orders --partitions 12`;

export function defineTopics(program: Command): void {
  const command = program
    .command('topics')
    .description('list, describe, create, grow and delete topics, as kafka-topics does')
    .option('--list', 'list topics')
    .option('--describe', 'show partitions, replicas and configs')
    .option('--create', 'create a topic')
    .option('--alter', 'add partitions; keys then move, which `klamm repartition` avoids')
    .option('--delete', 'delete topics and their records')
    .option('--export', 'print topics, ACLs and quotas as the YAML that `klamm apply` reads')
    .option('--topic <name>', 'a topic or, except with --create, a regular expression')
    .option('--topic-id <id>', 'describe the topic with this id')
    .option('--partitions <count>', "the number of partitions (default: the broker's)", whole(1, 2 ** 31 - 1))
    .option('--replication-factor <count>', "replicas of each partition (default: the broker's)", whole(1, 32_767))
    .option('--replica-assignment <lists>', 'the brokers of each partition, as in 1:2,2:3')
    .option('--config <key=value>', 'a config of the new topic; can be repeated', repeated)
    .option('--if-exists', 'succeed if no topic matches')
    .option('--if-not-exists', 'succeed if the topic exists already')
    .option('--exclude-internal', 'leave out the topics of groups and transactions')
    .option('--topics-with-overrides', 'describe only topics with configs that are not the defaults')
    .option('--under-replicated-partitions', 'describe only partitions with a replica out of sync')
    .option('--unavailable-partitions', 'describe only partitions without a leader')
    .option('--under-min-isr-partitions', 'describe only partitions below min.insync.replicas')
    .option('--at-min-isr-partitions', 'describe only partitions at min.insync.replicas')
    .option('--partition-size-limit-per-response <count>', 'the most partitions in one request', whole(1, 2 ** 31 - 1))
    .addOption(new Option('--json', 'list or describe as JSON').conflicts('export'));
  reject(withConnectFlags(command), {
    '--delete-config <name>': 'use `klamm configs --alter --delete-config`',
    '--zookeeper <address>': 'use --bootstrap-server',
  })
    .addHelpText('after', TOPICS_NOTES)
    .action(async (flags) =>
      flags.export
        ? (await import('../apply/export.ts')).exportCluster(flags)
        : (await import('../admin/topics.ts')).topics(flags),
    );
}

const CONFIGS_NOTES = `
Examples:
  klamm configs --describe --topic orders --all
  klamm configs --alter --topic orders --add-config 'retention.ms=86400000,cleanup.policy=[compact,delete]'
  klamm configs --alter --user alice --add-config 'SCRAM-SHA-512=[password=secret]'
  klamm configs --alter --client-defaults --add-config producer_byte_rate=1048576`;

export function defineConfigs(program: Command): void {
  const types = 'topics, brokers, users, clients, ips, groups, broker-loggers or client-metrics';
  const command = program
    .command('configs')
    .description('show and change configs, quotas and passwords, as kafka-configs does')
    .option('--describe', 'show what has been set')
    .option('--alter', 'add or delete configs')
    .option('--all', 'describe defaults and static configs too')
    .option('--add-config <configs>', 'as in a=1,b=[x,y]; brackets keep commas in a value')
    .addOption(new Option('--add-config-file <file>', 'a properties file of configs to add').conflicts('addConfig'))
    .option('--delete-config <names>', 'configs to delete, with commas between; can be repeated', repeated)
    .option('--entity-type <type>', `${types}; users and clients can be combined`, repeated)
    .option('--entity-name <name>', 'the entity of that type', repeated)
    .option('--entity-default', 'the defaults of that type')
    .option('--topic <name>', 'short for --entity-type topics --entity-name')
    .option('--broker <id>', 'one broker')
    .option('--broker-defaults', 'all brokers')
    .option('--broker-logger <id>', "one broker's loggers")
    .option('--user <name>', "a user's quotas and passwords")
    .option('--user-defaults', 'the quotas of users who have none of their own')
    .option('--client <id>', "a client id's quotas")
    .option('--client-defaults', 'the quotas of client ids that have none of their own')
    .option('--ip <address>', "an address's connection quota")
    .option('--ip-defaults', 'the connection quota of addresses that have none of their own')
    .option('--group <id>', "a group's configs")
    .option('--client-metrics <name>', 'a subscription to client metrics')
    .option('--json', 'describe as JSON');
  command.on('option:entity-default', () => {
    command.setOptionValue('entityName', [...(command.getOptionValue('entityName') ?? []), null]);
  });
  reject(withConnectFlags(command), {
    '--bootstrap-controller <address>': 'use --bootstrap-server',
    '--zookeeper <address>': 'use --bootstrap-server',
  })
    .addHelpText('after', CONFIGS_NOTES)
    .action(async (flags) => (await import('../admin/configs.ts')).configs(flags));
}

const LOG_DIRS_NOTES = `
The last line is JSON.

Example:
  klamm log-dirs --describe --topic-list orders --json | jq '[.brokers[].logDirs[].partitions[].size] | add'`;

export function defineLogDirs(program: Command): void {
  const command = program
    .command('log-dirs')
    .description('show the size of each partition in each log directory, as kafka-log-dirs does')
    .option('--describe', 'describe the directories, which is also the default')
    .option('--topic-list <names>', 'only these topics, with commas between')
    .option('--broker-list <ids>', 'only these brokers, with commas between')
    .option('--json', 'print only the JSON');
  withConnectFlags(command)
    .addHelpText('after', LOG_DIRS_NOTES)
    .action(async (flags) => (await import('../admin/log-dirs.ts')).logDirs(flags));
}

const CONSUMER_GROUPS_NOTES = `
A reset changes nothing without --execute, and only while the group has no members.

Examples:
  klamm consumer-groups --describe --group billing
  klamm consumer-groups --list --state stable,empty
  klamm consumer-groups --reset-offsets --group billing --topic orders --by-duration 2h --execute`;

export function defineConsumerGroups(program: Command): void {
  const command = program
    .command('consumer-groups')
    .description('list and describe groups, and reset or delete their offsets, as kafka-consumer-groups does')
    .option('--list', 'list groups')
    .option('--describe', 'show offsets and lag, members, or state')
    .option('--delete', 'delete groups and their offsets')
    .option('--reset-offsets', "reset a group's offsets")
    .option('--delete-offsets', "delete one group's offsets in some topics")
    .option('--validate-regex <pattern>', 'check that a subscription pattern is valid RE2')
    .option('--group <id>', 'a group; can be repeated', repeated)
    .addOption(new Option('--all-groups', 'every group of consumers').conflicts('group'))
    .option('--topic <name[:partitions]>', 'a topic, or some partitions as in orders:0,1; can be repeated', repeated)
    .addOption(new Option('--all-topics', 'every partition in which the group has an offset').conflicts('topic'))
    .addOption(
      new Option('--offsets', 'describe offsets and lag, which is the default').conflicts(['members', 'state']),
    )
    .addOption(new Option('--members', 'describe the members').conflicts('state'))
    .option('--state [states]', 'describe or list the state; with a value, list only groups in those states')
    .option('--type [types]', 'list the protocol, classic or consumer; with a value, only groups of those')
    .option('--verbose', 'describe epochs and assignments too')
    .option('--to-earliest', 'reset to the start of the log')
    .option('--to-latest', 'reset to the end of the log')
    .option('--to-current', 'keep each offset, and give the end to partitions that have none')
    .option(
      '--to-offset <offset>',
      'reset to this offset, or to the nearest in the log',
      whole(-Number.MAX_SAFE_INTEGER),
    )
    .option('--shift-by <count>', 'move forward or, if negative, back', whole(-Number.MAX_SAFE_INTEGER))
    .option('--to-datetime <time>', 'reset to a time, as in 2026-01-31T09:30:00.000, in UTC unless it has a zone')
    .option('--by-duration <duration>', 'reset to this long ago, as in PT2H or 2h')
    .addOption(
      new Option('--from-file <file>', 'reset to the offsets that --export wrote').conflicts(['topic', 'allTopics']),
    )
    .addOption(new Option('--dry-run', 'only show the new offsets, which is the default').conflicts('execute'))
    .option('--execute', 'store the new offsets')
    .option('--export', 'print the new offsets as CSV')
    .addOption(new Option('--json', 'print JSON').conflicts('export'))
    .option('--timeout <ms>', 'how long each request goes on trying', amount('duration', 1, 2 ** 31 - 1));
  withConnectFlags(command)
    .addHelpText('after', CONSUMER_GROUPS_NOTES)
    .action(async (flags) => (await import('../admin/consumer-groups.ts')).consumerGroups(flags));
}

const GET_OFFSETS_NOTES = `
Prints topic:partition:offset. A partition with no record as recent as the time is left out.

Examples:
  klamm get-offsets --topic orders --time earliest
  klamm get-offsets --topic-partitions 'orders:0-3,pay.*' --time '2h ago'`;

const TIMES =
  'latest (-1), earliest (-2), max-timestamp (-3), earliest-local (-4), latest-tiered (-5), ' +
  'earliest-pending-upload (-6), milliseconds since 1970, a date, or "2h ago"';

export function defineGetOffsets(program: Command): void {
  const rules = 'patterns, each with :N, :FROM-, :-BELOW or :FROM-BELOW if not all its partitions are meant';
  const command = program
    .command('get-offsets')
    .description("show partitions' offsets at their ends or at a time, as kafka-get-offsets does")
    .option('--topic <pattern>', 'a topic or a regular expression (default: all)')
    .option('--partitions <ids>', 'only these partitions, with commas between')
    .addOption(new Option('--topic-partitions <rules>', rules).conflicts(['topic', 'partitions']))
    .option('--time <time>', TIMES, 'latest')
    .option('--exclude-internal-topics', 'leave out the topics of groups and transactions')
    .option('--json', 'print JSON');
  reject(withConnectFlags(command), { '--broker-list <addresses>': 'use --bootstrap-server' })
    .addHelpText('after', GET_OFFSETS_NOTES)
    .action(async (flags) => (await import('../admin/get-offsets.ts')).getOffsets(flags));
}

const DELETE_RECORDS_NOTES = `
Records below each offset are deleted. An offset of -1 deletes all.

Examples:
  klamm delete-records --topic orders --partition 0 --offset 500
  echo '{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":500}]}' > offsets.json
  klamm delete-records --offset-json-file offsets.json`;

export function defineDeleteRecords(program: Command): void {
  const command = program
    .command('delete-records')
    .description('delete the oldest records of partitions, as kafka-delete-records does')
    .option('--offset-json-file <file>', 'the partitions, and the first offset to keep in each')
    .option('--topic <name>', 'in place of the file: the topic of one partition')
    .option('--partition <id>', 'its number', whole(0, 2 ** 31 - 1))
    .option('--offset <offset>', 'the first offset to keep in it', whole(-1));
  withConnectFlags(command)
    .addHelpText('after', DELETE_RECORDS_NOTES)
    .action(async (flags) => (await import('../admin/delete-records.ts')).deleteRecords(flags));
}

const ACCEPT_LOSS_NOTES = `
A partition takes no writes while its end is unknown: its directory or the end of its log is gone, or it was restored from
the remote store. If you have the lost files, stop the broker and put them back. Otherwise this gives them up.

The partition goes on a billion offsets beyond the highest that any replica or group is known to have reached, so that
none is used twice. Consumers skip the gap. Without --execute it only lists.

Examples:
  klamm accept-loss
  klamm accept-loss --topic orders --partition 0 --execute`;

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
    .addHelpText('after', ACCEPT_LOSS_NOTES)
    .action(async (flags) => (await import('../admin/accept-loss.ts')).acceptLoss(flags));
}

const RELEASE_NOTES = `
After a restore of etcd, or klamm restore, nothing is deleted until this ends the hold: a config that was changed
after the backup has its old value again. Without --execute it only shows each topic's configs, and what it would delete.

Examples:
  klamm release
  klamm configs --alter --topic orders --add-config retention.ms=-1
  klamm release --execute`;

export function defineRelease(program: Command): void {
  const command = program
    .command('release')
    .description('show what retention and compaction would delete after a restore, and let them')
    .option('--execute', 'end the hold on deletion')
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', RELEASE_NOTES)
    .action(async (flags) => (await import('../admin/release.ts')).release(flags));
}
