// The commands that move replicas and their leaders, with the flags of Kafka's tools of the same names.

import { type Command, Option } from 'commander';
import { amount, id, oneOf, reject, withConnectFlags, withOlderNames } from '../flags.ts';

const REASSIGN_NOTES = `
A throttle stays until --verify finds every reassignment over, or until --cancel. A plan can name a directory for each
replica, in "log_dirs". --generate spreads replicas and leaders evenly and across racks, whatever they are on now.

Examples:
  echo '{"version":1,"topics":[{"topic":"orders"}]}' > topics.json
  klamm reassign-partitions --generate --topics-to-move-json-file topics.json --broker-list 1,2,3 | tail -1 > plan.json
  echo '{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[2,3]}]}' > plan.json
  klamm reassign-partitions --execute --reassignment-json-file plan.json --throttle 50MiB
  klamm reassign-partitions --verify --reassignment-json-file plan.json`;

export function defineReassignPartitions(program: Command): void {
  const command = program
    .command('reassign-partitions')
    .description('move replicas between brokers and log directories, as kafka-reassign-partitions does')
    .option('--generate', 'print the current assignment, and a plan')
    .option('--execute', 'start the moves of a plan')
    .option('--verify', 'show how far a plan is, and clear the throttles once all moves are over')
    .option('--cancel', 'stop the moves of a plan, and clear the throttles')
    .option('--list', 'list the partitions that are being reassigned')
    .option('--topics-to-move-json-file <file>', 'the topics to generate a plan for')
    .option('--broker-list <ids>', 'the brokers to generate a plan for, with commas between')
    .option('--disable-rack-aware', 'generate a plan without regard to racks')
    .option('--reassignment-json-file <file>', 'the plan')
    .option('--additional', 'execute beside the moves that are going on, or change their throttle')
    .option('--disallow-replication-factor-change', 'reject a plan that changes the number of replicas')
    .option('--throttle <size>', 'the most that a broker copies from or to others in a second', amount('rate'))
    .option('--replica-alter-log-dirs-throttle <size>', 'the same between its directories', amount('rate'))
    .option(
      '--timeout <duration>',
      'how long moves between directories may take to start (default: 10s)',
      amount('duration'),
    )
    .option('--preserve-throttles', 'leave the throttles as they are')
    .option('--json', 'print JSON');
  reject(withConnectFlags(command), { '--bootstrap-controller <address>': 'use --bootstrap-server' })
    .addHelpText('after', REASSIGN_NOTES)
    .action(async (flags) => (await import('../admin/reassign-partitions.ts')).reassignPartitions(flags));
}

const ELECTION_NOTES = `
A preferred election gives each partition to its first replica, if that is in sync. An unclean one gives a partition
without a leader to any replica that is up, and loses the records which that replica lacks.

Examples:
  klamm leader-election --election-type preferred --all-topic-partitions
  klamm leader-election --election-type unclean --topic orders --partition 0
  echo '{"partitions":[{"topic":"orders","partition":0}]}' > partitions.json
  klamm leader-election --election-type preferred --path-to-json-file partitions.json`;

export function defineLeaderElection(program: Command): void {
  const type = new Option('--election-type <type>', 'the kind of election');
  const command = program
    .command('leader-election')
    .description("elect partitions' leaders, as kafka-leader-election does")
    .addOption(oneOf(type, ['preferred', 'unclean']).makeOptionMandatory())
    .option('--all-topic-partitions', 'every partition that needs it')
    .option('--topic <name>', 'the topic of one partition')
    .option('--partition <id>', 'its number', id)
    .option('--path-to-json-file <file>', 'a list of partitions')
    .option('--json', 'print JSON');
  withOlderNames(withConnectFlags(command), { '--admin.config': '--command-config' });
  command
    .addHelpText('after', ELECTION_NOTES)
    .action(async (flags) => (await import('../admin/leader-election.ts')).leaderElection(flags));
}
