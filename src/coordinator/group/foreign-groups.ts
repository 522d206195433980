import { quoteGroup } from '../../storage/policy/group-hold.ts';
import type { CoordinatorRecord } from '../runtime/shard-log.ts';
import { type Change, readForeignKey } from './records.ts';

/** These are the types of a streams group's records. */
const STREAMS_TYPES = { first: 17, last: 23 } as const;

/** The groups that Kafka left in one partition and that Klamm does not serve. Only their records' keys are read. */
export class ForeignGroups {
  /** For each group, these are the keys in hex whose latest record is no tombstone, with their types. */
  readonly #keys = new Map<string, Map<string, number>>();

  has(groupId: string): boolean {
    return this.#keys.has(groupId);
  }

  apply(key: Buffer, isLive: boolean): void {
    const { type, groupId } = readForeignKey(key);
    const keys = this.#keys.get(groupId) ?? new Map<string, number>();
    if (isLive) this.#keys.set(groupId, keys.set(key.toString('hex'), type));
    else if (keys.delete(key.toString('hex')) && keys.size === 0) this.#keys.delete(groupId);
  }

  notices(): string[] {
    return [...this.#keys].map(([groupId, keys]) => {
      const isStreams = [...keys.values()].some(isOfStreams);
      const kind = isStreams ? 'uses the streams protocol' : 'is of a kind that a later Kafka wrote';
      const advice = isStreams ? ' Its application can go on from them with group.protocol=classic.' : '';
      return `The group ${quoteGroup(groupId)} ${kind}, which Klamm does not serve. Its offsets do not expire.${advice}`;
    });
  }

  /**
   * Returns the batch of `changes`. If they delete a streams group or give its id to another kind, its tombstones come
   * first, since Kafka cannot load a partition in which an id is of two kinds. Its replay needs the later types first.
   */
  withTombstones(changes: readonly Change[], records: CoordinatorRecord[]): CoordinatorRecord[] {
    if (this.#keys.size === 0) return records;
    const groupIds = changes.flatMap(({ kind, key }) => {
      if (kind === 'classic') return key.group;
      return kind === 'epoch' || kind === 'shareEpoch' ? key.groupId : [];
    });
    const tombstones = [...new Set(groupIds)]
      .flatMap((groupId) => [...(this.#keys.get(groupId) ?? [])])
      .filter(([, type]) => isOfStreams(type))
      .sort(([, a], [, b]) => b - a)
      .map(([hex]) => ({ key: Buffer.from(hex, 'hex'), value: null }));
    return [...tombstones, ...records];
  }
}

function isOfStreams(type: number): boolean {
  return type >= STREAMS_TYPES.first && type <= STREAMS_TYPES.last;
}
