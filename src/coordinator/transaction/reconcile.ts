// A loss of power takes a different tail from each log. A partition can then hold an open transaction that the
// coordinator believes to be over or never heard of, which would stop `read_committed` consumers for ever, or an epoch
// beyond the coordinator's, which would shut out the id's next producers. Where no other replica makes up for such a
// loss, a shard is compared with the partitions before it serves.

import type { Partition } from '../../replication/partition.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import { isOnlyReplica } from '../runtime/shard-log.ts';
import { endAbandoned } from './markers.ts';
import { BUMPING, isCommitted, type Transaction } from './transaction.ts';

/** Whether what the producer has open in a partition is known to be the transaction that was committed. */
function wasCommitted(transaction: Transaction, partition: Partition, { epoch }: Producer): boolean {
  if (!isCommitted(transaction)) return false;
  if (transaction.protocol >= BUMPING) return epoch === transaction.producerEpoch - 1;
  return epoch === transaction.producerEpoch && transaction.partitions.has(partition.name);
}

/** Whether the coordinator's ordinary work will end what the producer has open, and end it rightly. */
function willEnd(transaction: Transaction, partition: Partition, producer: Producer): boolean {
  if (!transaction.partitions.has(partition.name)) return false;
  if (transaction.state === 'Ongoing') return producer.epoch === transaction.producerEpoch;
  if (transaction.state === 'PrepareCommit') return wasCommitted(transaction, partition, producer);
  return producer.epoch < transaction.producerEpoch || transaction.protocol < BUMPING;
}

/**
 * Forgets each id whose record a partition contradicts, which fences its producer, and ends each open transaction of
 * these ids that nothing else would. Rejects if an id cannot be forgotten, since it must not be served then.
 */
export async function reconcile(
  { replicas, machine }: CoordinatorParts,
  transactions: ReadonlyMap<string, Transaction>,
  forget: (id: string) => Promise<void> | undefined,
): Promise<void> {
  if (transactions.size === 0) return;
  const owners = new Map([...transactions].map(([id, transaction]) => [transaction.producerId, { id, transaction }]));
  const contradicted = new Set<string>();
  const open: { id: string; transaction: Transaction; partition: Partition; producer: Producer }[] = [];
  for (const { partitions } of replicas.byName.values()) {
    for (const partition of partitions) {
      // A mirrored log's producers are another cluster's, whatever their ids.
      if (!isOnlyReplica(partition) || partition.stored?.log?.config.mirror !== undefined) continue;
      for (const producer of partition.stored?.servedLog?.producers.all() ?? []) {
        const owner = owners.get(producer.id);
        if (!owner) continue;
        const { id, transaction } = owner;
        const isOpen = producer.transactionFirstOffset >= 0;
        if (isOpen) open.push({ id, transaction, partition, producer: { ...producer } });
        const isStray =
          isOpen && !willEnd(transaction, partition, producer) && !wasCommitted(transaction, partition, producer);
        if (isStray || producer.epoch > transaction.producerEpoch) contradicted.add(id);
      }
    }
  }

  // The ids go first, since the markers remove the evidence against them.
  for (const id of contradicted) await forget(id);

  const markers = open.map(({ id, transaction, partition, producer }) => {
    if (!contradicted.has(id) && willEnd(transaction, partition, producer)) return undefined;
    const commits = wasCommitted(transaction, partition, producer);
    const what = `The transaction of producer ${producer.id} from offset ${producer.transactionFirstOffset}`;
    machine.logger.warn(`${partition.name}: ${what} was left open, and is ${commits ? 'committed' : 'aborted'}.`);
    const producerEpoch = commits ? transaction.producerEpoch : producer.epoch;
    return endAbandoned(partition, { producerId: producer.id, producerEpoch }, commits);
  });
  await Promise.all(markers);
}
