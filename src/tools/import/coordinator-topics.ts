// A group or a transactional id is found by its hash, so `__consumer_offsets` and `__transaction_state` need the
// right number of partitions. One broker's share has only some of the directories, but the keys in them tell the
// number.

import { partitionIndexFor } from '../../coordinator/runtime/internal-topic.ts';
import { decodeValue } from '../../coordinator/transaction/transaction.ts';
import { messageOf } from '../../platform/errors.ts';
import { Attribute } from '../../record/header.ts';
import { readRecords } from '../../record/records.ts';
import type { Log } from '../../storage/log/log.ts';
import { replayBatches } from '../../storage/log/replay-batches.ts';

export const COORDINATOR_TOPICS: readonly string[] = ['__consumer_offsets', '__transaction_state'];

const USUAL_COUNT = 50;
const MAX_COUNTS_TRIED = 10_000;
const MAX_IDS_PER_PARTITION = 1000;

export interface CoordinatorFacts {
  /** Some of the groups or transactional ids. */
  ids: Set<string>;
  maxProducerId: number;
}

export async function readCoordinatorLog(topic: string, log: Log, notes: string[]): Promise<CoordinatorFacts> {
  const facts: CoordinatorFacts = { ids: new Set(), maxProducerId: -1 };
  try {
    await replayBatches(
      log,
      ({ bytes, header }) => {
        if (header.attributes & Attribute.control) return;
        for (const { key, value } of readRecords(bytes)) {
          // Every kind of key is a type (2), and then the id after its length (2).
          if (key && facts.ids.size < MAX_IDS_PER_PARTITION)
            facts.ids.add(key.toString('utf8', 4, 4 + key.readInt16BE(2)));
          if (value && topic === '__transaction_state') {
            facts.maxProducerId = Math.max(facts.maxProducerId, decodeValue(value).producerId);
          }
        }
      },
      () => {},
    );
  } catch (error) {
    notes.push(`${log.dir} cannot be read to its end, so what it holds will be out of service: ${messageOf(error)}`);
  }
  return facts;
}

/** A count under which every id is found where it lies, or undefined if there is none. */
export function countThatFits(idsByPartition: ReadonlyMap<number, ReadonlySet<string>>): number | undefined {
  const least = [...idsByPartition.keys()].reduce((max, partition) => Math.max(max, partition + 1), 0);
  const isWhole = idsByPartition.size === least;
  const candidates = Array.from({ length: MAX_COUNTS_TRIED }, (_, more) => least + more);
  if (least < USUAL_COUNT) candidates.splice(isWhole ? 1 : 0, 0, USUAL_COUNT);
  return candidates.find((count) => {
    return [...idsByPartition].every(([partition, ids]) =>
      [...ids].every((id) => partitionIndexFor(id, count) === partition),
    );
  });
}
