import type { Rights } from '../../../security/authorizer.ts';
import type { Change } from '../records.ts';
import { assignRanges, assignUniformly, type Subscriber } from './assignors.ts';
import type { ConsumerGroup } from './group.ts';
import { byTopic, hasSameKeys } from './partitions.ts';
import { compilePattern } from './pattern.ts';

/**
 * Brings the target up to date with the members and the topics. The target's epoch is written last, so after a crash
 * or a failed write it is still behind the group's, and this is done again. As in Kafka, patterns match only topics
 * that the member whose heartbeat this is may describe.
 */
export function refreshTarget(group: ConsumerGroup, rights: Rights | undefined): void {
  const { shard, id: groupId } = group;
  const { machine } = shard.context;
  // Both versions only go up, so the sum changes whenever either does.
  const topicsVersion = shard.context.topicsVersion + (rights?.version ?? 0);
  const haveTopicsChanged = group.checkedTopicsVersion !== topicsVersion;
  if (!haveTopicsChanged && group.epoch <= group.targetEpoch) return;
  shard.writeInParts(patternChanges(group, haveTopicsChanged, rights));

  const assign = group.assignorName === 'range' ? assignRanges : assignUniformly;
  const changes = [...assign(subscribersOf(group))]
    .filter(([memberId, target]) => !hasSameKeys(target, group.targetOf(memberId)))
    .map(([memberId, target]) => targetRecord(groupId, memberId, target));
  if (changes.length > 0 && group.epoch <= group.targetEpoch) shard.write([group.nextEpoch()]);
  if (group.epoch > group.targetEpoch) {
    const value = { assignmentEpoch: group.epoch, assignmentTimestamp: machine.clock.wallMs() };
    shard.writeInParts([...changes, { kind: 'targetEpoch', key: { groupId }, value }]);
  }
  group.checkedTopicsVersion = topicsVersion;
}

export function targetRecord(groupId: string, memberId: string, target: Iterable<string>): Change {
  return { kind: 'target', key: { groupId, memberId }, value: { topicPartitions: byTopic(target) } };
}

function subscribersOf(group: ConsumerGroup): Subscriber[] {
  const { image } = group.shard.context;
  return [...group.members.values()].map((member) => {
    const existing = group.topicsOf(member).flatMap((name) => image.topics.get(name) ?? []);
    const topics = new Map(existing.map(({ id, partitions }) => [id, partitions.length]));
    return { id: member.id, instanceId: member.metadata.instanceId, topics, previous: group.targetOf(member.id) };
  });
}

function patternChanges(group: ConsumerGroup, haveTopicsChanged: boolean, rights: Rights | undefined): Change[] {
  const { image, machine } = group.shard.context;
  const wanted = new Set([...group.members.values()].flatMap(({ metadata }) => metadata.subscribedTopicRegex || []));
  return [...new Set([...group.patterns.keys(), ...wanted])].flatMap((regularExpression): Change[] => {
    const key = { groupId: group.id, regularExpression };
    const known = group.patterns.get(regularExpression);
    if (!wanted.has(regularExpression)) return [{ kind: 'pattern', key, value: null }];
    if (known && !haveTopicsChanged) return [];
    const topics = [...image.topics.keys()]
      .filter(compilePattern(regularExpression))
      .filter((name) => rights?.has('Describe', 'Topic', name) ?? true);
    if (known && hasSameKeys(new Set(known), new Set(topics))) return [];
    return [{ kind: 'pattern', key, value: { topics, timestamp: machine.clock.wallMs() } }];
  });
}
