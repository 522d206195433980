// `klamm transactions`: what coordinators and partitions know of transactions, and two ways to end one.

import { expectLiveBrokers } from '../../../client/admin.ts';
import { accepted, ask, type Cluster, isRejection } from '../../../client/cluster.ts';
import {
  allResponded,
  askLeaders,
  byTopic,
  describeTopic,
  flatten,
  inOrder,
  nameOf,
  type TopicPartition,
} from '../../../client/leaders.ts';
import type { OutboundConnection } from '../../../network/outbound-connection.ts';
import { KlammError } from '../../../platform/errors.ts';
import { maxOf } from '../../../platform/lists.ts';
import type { RequestBodyOf } from '../../../protocol/api.ts';
import { DescribeProducers } from '../../../protocol/messages/describe-producers.ts';
import { DescribeTransactions } from '../../../protocol/messages/describe-transactions.ts';
import { InitProducerId } from '../../../protocol/messages/init-producer-id.ts';
import { ListTransactions } from '../../../protocol/messages/list-transactions.ts';
import { WriteTxnMarkers } from '../../../protocol/messages/write-txn-markers.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { type JsonFlag, printListing } from './print.ts';

type Flags<Own> = ConnectFlags & JsonFlag & Own;
type Cell = string | number | null | readonly TopicPartition[];

const MINUTE_MS = 60_000;

/** `titles` has the title of each field's column. Every cell is padded, and followed by a tab. */
function printTable<Field extends string>(
  flags: JsonFlag,
  titles: Readonly<Record<Field, string>>,
  rows: readonly Record<NoInfer<Field>, Cell>[],
): Promise<void> {
  const fields = Object.keys(titles) as Field[];
  const textOf = (cell: Cell): string => (Array.isArray(cell) ? cell.map(nameOf).join(',') : `${cell ?? 'None'}`);
  const table = [titles, ...rows].map((row) => fields.map((field) => textOf(row[field])));
  const widths = fields.map((_, at) => maxOf(table, (cells) => cells[at]?.length ?? 0));
  const lines = table.map((cells) => cells.map((cell, at) => `${cell.padEnd(widths[at] ?? 0)}\t`).join(''));
  const data = rows.map((row) => Object.fromEntries(fields.map((field) => [field, row[field]])));
  return printListing(flags, data, lines);
}

async function listTransactions(cluster: Cluster, filters: RequestBodyOf<typeof ListTransactions>) {
  // An older version would drop the filter, and list everything.
  const minVersion = filters.transactionalIdPattern ? 2 : (filters.durationFilter ?? -1) >= 0 ? 1 : 0;
  const listOn = (coordinatorId: number) =>
    cluster.onBroker(coordinatorId, async (connection) => {
      const response = accepted('list transactions', await connection.call(ListTransactions, filters, { minVersion }));
      return response.transactionStates
        .map((listing) => ({ ...listing, coordinatorId }))
        .sort((a, b) => (a.transactionalId < b.transactionalId ? -1 : 1));
    });
  return (await Promise.all([...cluster.brokers.keys()].sort((a, b) => a - b).map(listOn))).flat();
}

function describeTransaction(cluster: Cluster, transactionalId: string) {
  return cluster.onTransactionCoordinator(transactionalId, async (connection, coordinatorId) => {
    const { transactionStates } = await connection.call(DescribeTransactions, { transactionalIds: [transactionalId] });
    const { topics, ...state } = accepted(`describe the transaction ${transactionalId}`, transactionStates[0]);
    const partitions = topics.flatMap(({ topic, partitions }) => partitions.map((partition) => ({ topic, partition })));
    return { ...state, coordinatorId, partitions: partitions.sort(inOrder) };
  });
}

/** Asks one broker's replicas, or else the leaders. */
async function producersOf(cluster: Cluster, partitions: readonly TopicPartition[], brokerId?: number) {
  const what = 'describe the producers of';
  const send = async (connection: OutboundConnection, own: readonly TopicPartition[]) => {
    const nested = byTopic(own, ({ partition }) => partition);
    const topics = nested.map(({ name, partitions }) => ({ name, partitionIndexes: partitions }));
    return flatten((await connection.call(DescribeProducers, { topics })).topics);
  };
  const responses =
    brokerId === undefined
      ? [...allResponded(await askLeaders(cluster, partitions, { what, send }))].map(([at, own]) => ({ ...own, ...at }))
      : await cluster.onBroker(brokerId, (connection) => send(connection, partitions));
  return responses.sort(inOrder).flatMap(({ topic, partition, ...response }) =>
    accepted(`${what} ${nameOf({ topic, partition })}`, response)
      .activeProducers.sort((a, b) => a.producerId - b.producerId)
      .map(({ currentTxnStartOffset, ...producer }) => {
        return { ...producer, topic, partition, startOffset: currentTxnStartOffset < 0 ? null : currentTxnStartOffset };
      }),
  );
}

export function list(flags: Flags<{ durationFilter?: number; transactionalIdPattern?: string }>): Promise<void> {
  const filters = {
    durationFilter: flags.durationFilter,
    transactionalIdPattern: flags.transactionalIdPattern || null,
  };
  const titles = {
    transactionalId: 'TransactionalId',
    coordinatorId: 'Coordinator',
    producerId: 'ProducerId',
    transactionState: 'TransactionState',
  };
  return withCluster(flags, async (cluster) => printTable(flags, titles, await listTransactions(cluster, filters)));
}

export function describe(flags: Flags<{ transactionalId: string }>): Promise<void> {
  const titles = {
    coordinatorId: 'CoordinatorId',
    transactionalId: 'TransactionalId',
    producerId: 'ProducerId',
    producerEpoch: 'ProducerEpoch',
    transactionState: 'TransactionState',
    transactionTimeoutMs: 'TransactionTimeoutMs',
    startTimeMs: 'CurrentTransactionStartTimeMs',
    durationMs: 'TransactionDurationMs',
    partitions: 'TopicPartitions',
  };
  return withCluster(flags, async (cluster) => {
    const transaction = await describeTransaction(cluster, flags.transactionalId);
    const startTimeMs = transaction.transactionStartTimeMs < 0 ? null : transaction.transactionStartTimeMs;
    const durationMs = startTimeMs === null ? null : Date.now() - startTimeMs;
    await printTable(flags, titles, [{ ...transaction, startTimeMs, durationMs }]);
  });
}

export function describeProducers(flags: Flags<TopicPartition & { brokerId?: number }>): Promise<void> {
  const { topic, partition, brokerId } = flags;
  const titles = {
    producerId: 'ProducerId',
    producerEpoch: 'ProducerEpoch',
    coordinatorEpoch: 'LatestCoordinatorEpoch',
    lastSequence: 'LastSequence',
    lastTimestamp: 'LastTimestamp',
    startOffset: 'CurrentTransactionStartOffset',
  };
  return withCluster(flags, async (cluster) => {
    if (brokerId !== undefined) expectLiveBrokers(cluster, [brokerId]);
    await printTable(flags, titles, await producersOf(cluster, [{ topic, partition }], brokerId));
  });
}

type HangingFlags = Flags<Partial<TopicPartition> & { brokerId?: number; maxTransactionTimeout: number }>;

async function partitionsToSearch(cluster: Cluster, { topic, partition, brokerId }: HangingFlags) {
  if (topic !== undefined && partition !== undefined) return [{ topic, partition }];
  const topics = topic === undefined ? await cluster.describe() : [await describeTopic(cluster, topic)];
  return topics.flatMap(({ name, partitions }) =>
    partitions
      .filter(({ replicaNodes }) => brokerId === undefined || replicaNodes.includes(brokerId))
      .map(({ partitionIndex }) => ({ topic: name, partition: partitionIndex })),
  );
}

/** The names of the partitions that the coordinators have in each of these producers' transactions. */
async function coordinatedPartitions(cluster: Cluster, producerIds: number[]): Promise<Map<number, Set<string>>> {
  const known = new Map<number, Set<string>>();
  if (producerIds.length === 0) return known;
  for (const { producerId, transactionalId } of await listTransactions(cluster, { producerIdFilters: producerIds })) {
    try {
      known.set(producerId, new Set((await describeTransaction(cluster, transactionalId)).partitions.map(nameOf)));
    } catch (error) {
      if (!isRejection(error, 'TRANSACTIONAL_ID_NOT_FOUND')) throw error;
    }
  }
  return known;
}

/** A transaction hangs if a partition has it open, and no coordinator is going to end it there. */
export function findHanging(flags: HangingFlags): Promise<void> {
  const { topic, partition, brokerId } = flags;
  if (topic === undefined && brokerId === undefined) throw mistake('Say where to look, with --topic or --broker-id.');
  if (topic === undefined && partition !== undefined) throw mistake('--partition needs --topic.');
  const titles = {
    topic: 'Topic',
    partition: 'Partition',
    producerId: 'ProducerId',
    producerEpoch: 'ProducerEpoch',
    coordinatorEpoch: 'CoordinatorEpoch',
    startOffset: 'StartOffset',
    lastTimestamp: 'LastTimestamp',
    durationMinutes: 'Duration(min)',
  };
  return withCluster(flags, async (cluster) => {
    if (brokerId !== undefined) expectLiveBrokers(cluster, [brokerId]);
    const producers = await producersOf(cluster, await partitionsToSearch(cluster, flags), brokerId);
    const nowMs = Date.now();
    const old = producers.filter(
      (each) => each.startOffset !== null && nowMs - each.lastTimestamp > flags.maxTransactionTimeout * MINUTE_MS,
    );
    const known = await coordinatedPartitions(cluster, [...new Set(old.map(({ producerId }) => producerId))]);
    const hanging = old
      .filter((each) => !known.get(each.producerId)?.has(nameOf(each)))
      .map((each) => ({ ...each, durationMinutes: Math.floor((nowMs - each.lastTimestamp) / MINUTE_MS) }));
    await printTable(flags, titles, hanging);
  });
}

type Identity = Record<'producerId' | 'producerEpoch' | 'coordinatorEpoch', number>;
type AbortFlags = Flags<TopicPartition & Partial<Identity> & { startOffset?: number }>;

async function identityOf(cluster: Cluster, flags: AbortFlags): Promise<Identity> {
  const { topic, partition, startOffset, producerId, producerEpoch, coordinatorEpoch } = flags;
  if (startOffset === undefined) {
    if (producerId !== undefined && producerEpoch !== undefined && coordinatorEpoch !== undefined)
      return { producerId, producerEpoch, coordinatorEpoch };
    throw mistake('Give --start-offset, or all of --producer-id, --producer-epoch and --coordinator-epoch.');
  }
  const open = (await producersOf(cluster, [{ topic, partition }])).find((each) => each.startOffset === startOffset);
  if (open) return open;
  throw new KlammError(
    'KLAMM_BAD_VALUE',
    `No open transaction starts at offset ${startOffset} of ${nameOf(flags)}. \`klamm transactions describe-producers\` shows them.`,
  );
}

export function abort(flags: AbortFlags): Promise<void> {
  const { topic, partition } = flags;
  return withCluster(flags, async (cluster) => {
    const { producerId, producerEpoch, coordinatorEpoch } = await identityOf(cluster, flags);
    const marker = {
      producerId,
      producerEpoch,
      // A producer that no marker has reached yet shows an epoch of -1.
      coordinatorEpoch: Math.max(0, coordinatorEpoch),
      transactionResult: false,
      topics: [{ name: topic, partitionIndexes: [partition] }],
    };
    const send = async (connection: OutboundConnection) =>
      (await connection.call(WriteTxnMarkers, { markers: [marker] })).markers.flatMap(({ topics }) => flatten(topics));
    allResponded(await askLeaders(cluster, [{ topic, partition }], { what: 'abort the transaction in', send }));
  });
}

/** A new epoch fences the producer, and has the coordinator abort what it left open. */
export function forceTerminate(flags: Flags<{ transactionalId: string }>): Promise<void> {
  const { transactionalId } = flags;
  return withCluster(flags, async (cluster) => {
    const body = { transactionalId, transactionTimeoutMs: cluster.config.requestTimeoutMs };
    const fence = ask(`end the transaction ${transactionalId}`, InitProducerId, body);
    await cluster.onTransactionCoordinator(transactionalId, fence);
  });
}
