// What a test can see of a group, and do to it.

import { commitOffsets } from '../coordinator/group/offset-requests.ts';
import type { AnyGroup } from '../coordinator/group/shard.ts';
import { allSharePositions } from '../coordinator/group/share/positions.ts';
import { badArgument, fieldsOf, listOf, textOf, wholeNumberOf } from '../library/arguments.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { OffsetCommit } from '../protocol/messages/offset-commit.ts';
import { RecordCursor } from '../record/cursor.ts';
import type { Partition } from '../replication/partition.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Log } from '../storage/log/log.ts';
import { type Brokers, expectPartition, expectTopic, leaderOf, untilMetadataSettles } from './brokers.ts';
import { extentOf, visitBatches } from './reading.ts';
import type { GroupOffset } from './types.ts';

const SHARE_WAIT_MS = 5;

/** As FindCoordinator does, this makes the offsets topic if there is none. */
export async function coordinatorOf(brokers: Brokers, groupId: string): Promise<BrokerContext> {
  const { topic } = brokers[0].groups;
  await topic.ensure();
  await untilMetadataSettles(brokers);
  return leaderOf(brokers, topic.partitionFor(groupId)).broker;
}

async function findGroup(brokers: Brokers, groupId: string): Promise<AnyGroup | undefined> {
  if (!brokers[0].groups.topic.exists) return undefined;
  return (await coordinatorOf(brokers, groupId)).groups.run(groupId, ({ groups }) => groups.get(groupId));
}

/** A share group stands at its first unfinished record. */
async function offsetsOf({ membership, offsets }: AnyGroup): Promise<GroupOffset[]> {
  const all =
    membership.type === 'share'
      ? await allSharePositions(membership, SHARE_WAIT_MS)
      : offsets
          .slots()
          .map(({ topic, partition, committed }) => ({ topic, partition, offset: committed?.offset ?? -1 }));
  return all.map(({ topic, partition, offset }) => ({ topic, partition, offset }));
}

export async function readOffsets(brokers: Brokers, groupId: string): Promise<GroupOffset[]> {
  const group = await findGroup(brokers, groupId);
  const offsets = (group ? await offsetsOf(group) : []).filter(({ offset }) => offset >= 0);
  return offsets.sort((a, b) => (a.topic === b.topic ? a.partition - b.partition : a.topic < b.topic ? -1 : 1));
}

export function groupOffsetsOf(offsets: unknown): GroupOffset[] {
  return listOf('offsets', offsets).map((each, index) => {
    const what = `offsets[${index}]`;
    const { topic, partition, offset } = fieldsOf(what, each, ['topic', 'partition', 'offset']);
    return {
      topic: textOf(`${what}.topic`, topic),
      partition: wholeNumberOf(`${what}.partition`, partition ?? 0),
      offset: wholeNumberOf(`${what}.offset`, offset),
    };
  });
}

/** Commits as an admin client does, which only a group with no members allows. */
export async function setOffsets(brokers: Brokers, groupId: string, offsets: readonly GroupOffset[]): Promise<void> {
  const topics = offsets.map(({ topic: name, partition: partitionIndex, offset: committedOffset }) => {
    expectPartition(expectTopic(brokers, name), partitionIndex);
    return { name, partitions: [{ partitionIndex, committedOffset, committedLeaderEpoch: -1, committedMetadata: '' }] };
  });
  const outsider = { memberId: '', groupInstanceId: null, generationId: -1, isToldWhy: true };
  const commit = { ...outsider, version: OffsetCommit.maxVersion, groupId, topics, retentionTimeMs: -1 };
  const results = await (await coordinatorOf(brokers, groupId)).groups.run(groupId, (shard) => {
    const membership = shard.groups.get(groupId)?.membership;
    if (membership?.type === 'share') throw badArgument(`"${groupId}" is a share group, which commits no offsets.`);
    if (membership?.isEmpty === false) {
      const message = `The group "${groupId}" has members, which would overwrite its offsets. Disconnect them first.`;
      throw new KlammError('KLAMM_GROUP_NOT_EMPTY', message);
    }
    return commitOffsets(shard, commit);
  });
  const errorCode = results.flatMap(({ partitions }) => partitions).find((each) => each.errorCode)?.errorCode;
  const name = Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0];
  if (errorCode) throw new ApiError(errorCode, `The coordinator responds with ${name}.`);
}

/** Tells, each time that it is asked, what keeps a group from having caught up. */
export class GroupWatch {
  readonly #groupId: string;
  readonly #topics: readonly string[] | undefined;
  readonly #lastOffsets = new WeakMap<Log, { extent: string; offset: number }>();

  constructor(groupId: string, topics: readonly string[] | undefined) {
    this.#groupId = groupId;
    this.#topics = topics;
  }

  /** Gives undefined once the group has caught up. */
  async hindrance(brokers: Brokers): Promise<string | undefined> {
    const [{ replicas }] = brokers;
    const group = await findGroup(brokers, this.#groupId);
    const offsets = group ? await offsetsOf(group) : [];
    if (!group || (group.membership.isEmpty && offsets.length === 0)) {
      const all = (await Promise.all(brokers.map(({ groups }) => groups.list()))).flat();
      const others = all.filter((each) => each !== group).map(({ id }) => id);
      return `It has no members and no offsets.${others.length > 0 ? ` The broker has ${others.join(', ')}.` : ''}`;
    }
    const { membership } = group;
    if (!['Stable', 'Empty'].includes(membership.state)) return `It is rebalancing (${membership.state}).`;
    const stored = new Set(offsets.map(({ topic }) => topic));
    const byName = new Map(offsets.map(({ topic, partition, offset }) => [`${topic}-${partition}`, offset]));
    const names =
      this.#topics ?? (membership.isEmpty ? stored : [...replicas.byName.keys()].filter(membership.subscriptionTest()));
    for (const name of names) {
      const topic = replicas.byName.get(name);
      if (!topic) return `There is no topic "${name}".`;
      for (const partition of topic.partitions) {
        const lastOffset = await this.#lastOffsetOf(brokers, partition);
        const committed = byName.get(partition.name) ?? -1;
        if (lastOffset < Math.max(0, committed)) continue;
        const last = `the last record of ${partition.name} is at offset ${lastOffset}`;
        if (membership.type === 'share') {
          return committed < 0
            ? `It has fetched nothing, and ${last}.`
            : `Its first unfinished record is at offset ${committed}, and ${last}.`;
        }
        return committed < 0
          ? `It has committed nothing, and ${last}. Does it read from the beginning, and commit?`
          : `It has committed ${committed}, and ${last}.`;
      }
    }
    return undefined;
  }

  /**
   * The last record's offset is used, and not the end offset, since markers and aborted records may come last and
   * clients differ in whether they commit those.
   */
  async #lastOffsetOf(brokers: Brokers, partition: Partition): Promise<number> {
    const leader = leaderOf(brokers, partition);
    const log = leader.partition.logFor(-1);
    const known = this.#lastOffsets.get(log);
    const last = { extent: extentOf(leader), offset: -1 };
    if (known?.extent === last.extent) return known.offset;
    await visitBatches(leader, 'read_committed', ({ baseOffset }, plain, count) => {
      for (const cursor = new RecordCursor(plain, 0, count); cursor.next(); )
        last.offset = baseOffset + cursor.offsetDelta;
    });
    this.#lastOffsets.set(log, last);
    return last.offset;
  }
}
