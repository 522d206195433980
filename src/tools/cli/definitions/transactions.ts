import type { Command } from 'commander';
import { amount, id, subcommandOf, whole, withConnectFlags } from '../flags.ts';

const load = () => import('../admin/transactions.ts');

const HANGING_NOTES = `
A transaction hangs if a partition has it open and no coordinator does. Readers of committed records wait behind it.
`;

const ABORT_NOTES = `
This writes a marker into one partition, past the coordinator. Use it only for what find-hanging lists: a transaction
that its producer then commits would be committed in part.
`;

export function defineTransactions(program: Command): void {
  const transactions = withConnectFlags(
    program.command('transactions').description('show transactions and end them, as kafka-transactions does'),
  );
  const inPartition = (command: Command): Command =>
    command.requiredOption('--topic <name>', 'a topic').requiredOption('--partition <id>', 'its partition', id);

  subcommandOf(transactions, 'list', 'list the transactional ids of every coordinator', '--duration-filter 5m')
    .option('--duration-filter <duration>', 'only transactions that began longer ago', amount('duration'))
    .option('--transactional-id-pattern <pattern>', 'only the ids that match this RE2 expression')
    .option('--json', 'print JSON')
    .action(async (_, command) => (await load()).list(command.optsWithGlobals()));

  subcommandOf(transactions, 'describe', "show one transactional id's state", '--transactional-id billing-1')
    .requiredOption('--transactional-id <id>', 'the transactional id')
    .option('--json', 'print JSON')
    .action(async (_, command) => (await load()).describe(command.optsWithGlobals()));

  const producers = 'show the producers that a partition knows';
  inPartition(subcommandOf(transactions, 'describe-producers', producers, '--topic orders --partition 0'))
    .option('--broker-id <id>', "ask this broker's replica (default: the leader)", id)
    .option('--json', 'print JSON')
    .action(async (_, command) => (await load()).describeProducers(command.optsWithGlobals()));

  subcommandOf(transactions, 'find-hanging', 'list hanging transactions', '--broker-id 1', HANGING_NOTES)
    .option('--broker-id <id>', "search this broker's replicas", id)
    .option('--topic <name>', 'search this topic')
    .option('--partition <id>', 'search only this partition of it', id)
    .option(
      '--max-transaction-timeout <minutes>',
      'pass over a producer that wrote within this time',
      amount('minutes', 0),
      15,
    )
    .option('--json', 'print JSON')
    .action(async (_, command) => (await load()).findHanging(command.optsWithGlobals()));

  const example = '--topic orders --partition 0 --start-offset 550';
  inPartition(subcommandOf(transactions, 'abort', 'abort a hanging transaction', example, ABORT_NOTES))
    .option('--start-offset <offset>', 'the offset at which it starts', whole(0))
    .option('--producer-id <id>', 'in place of the offset: its producer', whole(0))
    .option('--producer-epoch <epoch>', "that producer's epoch", whole(0, 2 ** 15 - 1))
    .option('--coordinator-epoch <epoch>', "its coordinator's epoch", whole(-1, 2 ** 31 - 1))
    .action(async (_, command) => (await load()).abort(command.optsWithGlobals()));

  const fence = "fence a transactional id's producer, and abort its open transaction";
  subcommandOf(transactions, 'forceTerminateTransaction', fence, '--transactionalId billing-1')
    .requiredOption('--transactionalId <id>', 'the transactional id')
    .action(async (_, command) => (await load()).forceTerminate(command.optsWithGlobals()));
}
