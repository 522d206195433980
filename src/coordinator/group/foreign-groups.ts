import { encodeAfter } from '../../protocol/codec.ts';
import { ConsumerGroupMetadataKey } from '../../protocol/group-records.ts';
import { quoteGroup } from '../../storage/policy/group-hold.ts';
import type { CoordinatorRecord } from '../runtime/shard-log.ts';
import { type Change, readForeignKey } from './records.ts';

/** These are the types of a streams group's records, in the order in which Kafka's replay takes their tombstones. */
const MEMBER_TYPES = [22, 21, 19];
const GROUP_TYPES = [20, 23, 17];
const TYPE_BYTES = 2;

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
   * first, since Kafka cannot load a partition in which an id is of two kinds.
   */
  withTombstones<T>(changes: readonly Change[], records: T[]): (T | CoordinatorRecord)[] {
    if (this.#keys.size === 0) return records;
    const groupIds = changes.flatMap(({ kind, key }) => {
      if (kind === 'classic') return key.group;
      return kind === 'epoch' || kind === 'shareEpoch' ? key.groupId : [];
    });
    return [...[...new Set(groupIds)].flatMap((groupId) => this.#tombstonesOf(groupId)), ...records];
  }

  /** Kafka's replay insists on a tombstone of every type, also where the group never had a record of it. */
  #tombstonesOf(groupId: string): CoordinatorRecord[] {
    const keys = [...(this.#keys.get(groupId) ?? [])].filter(([, type]) => isOfStreams(type));
    if (keys.length === 0) return [];
    const memberKeys = keys.filter(([, type]) => MEMBER_TYPES.includes(type));
    const members = [...new Set(memberKeys.map(([hex]) => hex.slice(2 * TYPE_BYTES)))];
    const memberKeyOf = (type: number, hex: string) => Buffer.concat([Buffer.of(0, type), Buffer.from(hex, 'hex')]);
    return [
      ...members.flatMap((hex) => MEMBER_TYPES.map((type) => memberKeyOf(type, hex))),
      ...GROUP_TYPES.map((type) => encodeAfter(type, ConsumerGroupMetadataKey, 0, { groupId })),
    ].map((key) => ({ key, value: null }));
  }
}

function isOfStreams(type: number): boolean {
  return MEMBER_TYPES.includes(type) || GROUP_TYPES.includes(type);
}
