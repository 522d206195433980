import { messageOf } from '../../platform/errors.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import { deliverMarker } from './markers.ts';
import { planComplete } from './rules.ts';
import { sendMarkers } from './send-markers.ts';
import type { Store } from './store.ts';
import { isCommitted, isPrepared, splitName } from './transaction.ts';

/**
 * If the id's transaction is prepared, writes its markers and then records it as complete. If a write fails it stays
 * prepared, with the partitions that still lack their marker.
 */
export async function finish(
  parts: CoordinatorParts,
  store: Store,
  id: string,
  { isResumed }: { isResumed: boolean },
): Promise<void> {
  const { replicas, machine } = parts;
  const entry = store.entries.get(id);
  if (!entry || !isPrepared(entry.transaction)) return;
  const { transaction, home } = entry;
  const { producerId, producerEpoch, protocol } = transaction;
  const order = {
    producerId,
    producerEpoch,
    protocol,
    commits: isCommitted(transaction),
    coordinatorEpoch: home.image.leaderEpoch,
  };
  const unmarked = new Set(transaction.partitions);
  const mark = async (name: string): Promise<void> => {
    const [topic, index] = splitName(name);
    const partition = replicas.byName.get(topic)?.partitions[index];
    if (!partition || (await deliverMarker(partition, order))) unmarked.delete(name);
  };
  try {
    // A kill or a fault may have come between the decision and the sync that `flush.messages` promised for it.
    const log = home.logFor(-1);
    if (isResumed && log.flusher.isDue) await log.flusher.flushAll();
    const isWanted = (): boolean => !store.isClosed && store.entries.get(id) === entry;
    const warn = (fault: string): void => log.warn(`The transaction of "${id}" cannot end yet. ${fault}`);
    if (replicas.replication) {
      await sendMarkers(parts, replicas.replication, { order, unmarked, isWanted, warn });
      if (!isWanted()) return;
    } else await Promise.all([...unmarked].map(mark));
    entry.transaction = { ...transaction, partitions: unmarked };
    if (unmarked.size === 0) await store.put(id, planComplete(transaction, machine.clock.wallMs()));
    else
      log.warn(`The transaction of "${id}" cannot end until a marker can be written to ${[...unmarked].join(', ')}.`);
  } catch (error) {
    if (home.isLeader) home.stored?.log?.warn(`The transaction of "${id}" cannot end yet. ${messageOf(error)}`);
  }
}
