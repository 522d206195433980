// A loss of power takes a different tail from each log. A partition can then hold an open transaction that the
// coordinator believes to be over or never heard of, which would stop `read_committed` consumers for ever, or an epoch
// beyond the coordinator's, which would shut out the id's next producers.

import type { Partition } from '../../replication/partition.ts';
import type { Producer } from '../../storage/format/producer-snapshot.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import { deliverMarker } from './markers.ts';
import type { Store } from './store.ts';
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

export function warnOfForgotten({ machine }: CoordinatorParts, id: string): void {
  const cause = 'a partition contradicts its record, as after a loss of power';
  machine.logger.warn(`The transactional id "${id}" is forgotten, since ${cause}. Its producer must start again.`);
}

/**
 * Forgets each id whose record a partition contradicts, which fences its producer, and ends every open transaction
 * that nothing else would. Resolves to false if a write failed, and it has to be done again.
 */
export async function reconcile(parts: CoordinatorParts, store: Store): Promise<boolean> {
  const { replicas, machine } = parts;
  const owners = new Map(
    [...store.entries].map(([id, { transaction }]) => [transaction.producerId, { id, transaction }]),
  );
  const contradicted = new Set<string>();
  const open: [Partition, Producer][] = [];
  for (const partition of [...replicas.byName.values()].flatMap(({ partitions }) => partitions)) {
    for (const producer of partition.stored?.servedLog?.producers.all() ?? []) {
      const isOpen = producer.transactionFirstOffset >= 0;
      if (isOpen) open.push([partition, { ...producer }]);
      const owner = owners.get(producer.id);
      if (!owner) continue;
      const { id, transaction } = owner;
      const isStray =
        isOpen && !willEnd(transaction, partition, producer) && !wasCommitted(transaction, partition, producer);
      if (isStray || producer.epoch > transaction.producerEpoch) contradicted.add(id);
    }
  }

  // The ids go first, since the markers remove the evidence against them.
  try {
    for (const id of contradicted) {
      await store.put(id, null);
      warnOfForgotten(parts, id);
    }
  } catch {
    return false;
  }

  const deliveries = open.map(async ([partition, producer]) => {
    const owner = owners.get(producer.id);
    if (owner ? !contradicted.has(owner.id) && willEnd(owner.transaction, partition, producer) : !store.isWhole)
      return true;
    const commits = owner !== undefined && wasCommitted(owner.transaction, partition, producer);
    const producerEpoch = commits ? owner.transaction.producerEpoch : producer.epoch;
    const what = `The transaction of producer ${producer.id} from offset ${producer.transactionFirstOffset}`;
    machine.logger.warn(`${partition.name}: ${what} was left open, and is ${commits ? 'committed' : 'aborted'}.`);
    return deliverMarker(partition, {
      producerId: producer.id,
      producerEpoch,
      commits,
      coordinatorEpoch: 0,
      protocol: 0,
    });
  });
  return (await Promise.all(deliveries)).every(Boolean);
}
