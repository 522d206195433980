import type { Command } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, reject, whole, withConnectFlags } from './shared.ts';

const NOTES = `
Examples:
  klamm topics --create --topic orders --partitions 6 --config cleanup.policy=compact
  klamm topics --describe --topic 'orders.*'
  klamm topics --alter --topic orders --partitions 12`;

export interface TopicsFlags extends ConnectFlags {
  list?: true;
  describe?: true;
  create?: true;
  alter?: true;
  delete?: true;
  topic?: string;
  topicId?: string;
  partitions?: number;
  replicationFactor?: number;
  replicaAssignment?: string;
  config?: string[];
  ifExists?: true;
  ifNotExists?: true;
  excludeInternal?: true;
  topicsWithOverrides?: true;
  underReplicatedPartitions?: true;
  unavailablePartitions?: true;
  underMinIsrPartitions?: true;
  atMinIsrPartitions?: true;
  partitionSizeLimitPerResponse?: number;
}

export function defineTopics(program: Command): void {
  const command = program
    .command('topics')
    .description('list, describe, create, grow and delete topics, as kafka-topics does')
    .option('--list', 'list topics')
    .option('--describe', 'show partitions, replicas and configs')
    .option('--create', 'create a topic')
    .option('--alter', 'add partitions; keys then move, which `klamm repartition` avoids')
    .option('--delete', 'delete topics and their records')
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
    .option('--partition-size-limit-per-response <count>', 'the most partitions in one request', whole(1, 2 ** 31 - 1));
  reject(withConnectFlags(command), {
    '--delete-config <name>': 'use `klamm configs --alter --delete-config`',
    '--zookeeper <address>': 'use --bootstrap-server',
  })
    .addHelpText('after', NOTES)
    .action(async (flags: TopicsFlags) => (await import('../admin/topics.ts')).topics(flags));
}
