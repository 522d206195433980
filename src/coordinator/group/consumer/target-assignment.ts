import { sumOf } from '../../../platform/lists.ts';
import { compileLinear } from '../../../platform/pattern.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { Rights } from '../../../security/authorizer.ts';
import type { GroupContext } from '../membership.ts';
import { TOPICS_CHANGED } from '../rebalance-log.ts';
import type { Change } from '../records.ts';
import { assignRanges, assignUniformly, type Subscriber } from './assignors.ts';
import type { ConsumerGroup, ConsumerMember } from './group.ts';
import { byTopic, hasSameKeys } from './partitions.ts';

/**
 * Brings the target up to date with the members and the topics. The target's epoch is written last, so after a crash
 * or a failed write it is still behind the group's, and this is done again. As in Kafka, patterns match only topics
 * that the member whose heartbeat this is may describe.
 */
export function refreshTarget(group: ConsumerGroup, rights: Rights | undefined): void {
  refresh(group, rights, true);
}

/** A classic member has no pattern, and its rights must not decide what those of the other members match. */
export function refreshTargetForClassic(group: ConsumerGroup): void {
  const hasPatterns = [...group.members.values()].some(({ metadata }) => metadata.subscribedTopicRegex);
  refresh(group, undefined, !hasPatterns);
}

function refresh(group: ConsumerGroup, rights: Rights | undefined, mayMatch: boolean): void {
  const { shard, id: groupId } = group;
  const { machine } = shard.context;
  // Both versions only go up, so the sum changes whenever either does. Rights matter only to patterns.
  const topicsVersion = () => shard.context.topicsVersion + (group.patterns.size > 0 ? (rights?.version ?? 0) : 0);
  const haveTopicsChanged = mayMatch && group.checkedTopicsVersion !== topicsVersion();
  if (!haveTopicsChanged && group.epoch <= group.targetEpoch) return;
  const { assignmentIntervalMs } = shard.context.settingsOf(groupId).consumer;
  if (Math.abs(machine.clock.wallMs() - group.assignedAtMs) < assignmentIntervalMs) return;
  if (!group.pace.allows(machine.clock.monotonicMs())) return;
  if (mayMatch) shard.writeInParts(patternChanges(group, haveTopicsChanged, rights));

  const assign = group.assignorName === 'range' ? assignRanges : assignUniformly;
  const subscribers = subscribersOf(group);
  const targets = assign(subscribers);
  const size = sumOf(subscribers, ({ id, topics }) => topics.size + (targets.get(id)?.size ?? 0));
  group.pace.charge(size, machine.clock.monotonicMs());
  const changes = [...targets]
    .filter(([memberId, target]) => !hasSameKeys(target, group.targetOf(memberId)))
    .map(([memberId, target]) => targetRecord(groupId, memberId, target));
  if (changes.length > 0 && group.epoch <= group.targetEpoch) shard.write([group.nextEpoch(TOPICS_CHANGED)]);
  if (group.epoch > group.targetEpoch) {
    const value = { assignmentEpoch: group.epoch, assignmentTimestamp: machine.clock.wallMs() };
    shard.writeInParts([...changes, { kind: 'targetEpoch', key: { groupId }, value }]);
  }
  group.checkedTopicsVersion = mayMatch ? topicsVersion() : -1;
}

export function targetRecord(groupId: string, memberId: string, target: Iterable<string>): Change {
  return { kind: 'target', key: { groupId, memberId }, value: { topicPartitions: byTopic(target) } };
}

function subscribersOf(group: ConsumerGroup): Subscriber[] {
  const { image } = group.shard.context;
  const subscriptions = new Map<string, Subscriber['topics']>();
  const subscriptionOf = (member: ConsumerMember): Subscriber['topics'] => {
    const existing = group.topicsOf(member).flatMap((name) => image.topics.get(name) ?? []);
    return new Map(existing.map(({ id, partitions }) => [id, partitions.length]));
  };
  return [...group.members.values()].map((member) => {
    const topics = subscriptions.get(member.subscription) ?? subscriptionOf(member);
    subscriptions.set(member.subscription, topics);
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

const LIMITS = { maxLength: 10_000, maxInstructions: 4096 };
/** Matching holds up every client. An ordinary pattern takes a hundredth of this for a name. */
const MAX_MS_PER_NAME = 1;
const GRACE_MS = 1000;
const MAX_REMEMBERED_PATTERNS = 64;
const MAX_REMEMBERED_NAMES = 10_000;

type Matcher = (topic: string) => boolean;

/** Any change of topics matches each pattern against all topics again, so results are cached. The oldest is first. */
const matchers = new Map<string, Matcher>();

function invalid(pattern: string, fault: string): ApiError {
  const message = `SubscribedTopicRegex \`${pattern.slice(0, 200)}\` is not a valid regular expression: ${fault}.`;
  return new ApiError(ErrorCode.INVALID_REGULAR_EXPRESSION, message);
}

/** Returns a test of whole topic names, or throws an ApiError. */
function compilePattern(pattern: string): Matcher {
  const known = matchers.get(pattern);
  if (known) return known;
  const compiled = compileLinear(pattern, LIMITS);
  if ('fault' in compiled) throw invalid(pattern, compiled.fault);
  const results = new Map<string, boolean>();
  const matcher: Matcher = (topic) => {
    const matches = results.get(topic) ?? compiled(topic);
    if (results.size < MAX_REMEMBERED_NAMES) results.set(topic, matches);
    return matches;
  };
  if (matchers.size === MAX_REMEMBERED_PATTERNS) matchers.delete(matchers.keys().next().value as string);
  matchers.set(pattern, matcher);
  return matcher;
}

/** Rejects a pattern that is invalid, or too slow on the topics that exist. */
export function checkPattern(pattern: string, { image, machine: { clock } }: GroupContext): void {
  const matches = compilePattern(pattern);
  let deadlineMs = clock.monotonicMs() + GRACE_MS;
  for (const topic of image.topics.keys()) {
    matches(topic);
    deadlineMs += MAX_MS_PER_NAME;
    if (clock.monotonicMs() <= deadlineMs) continue;
    matchers.delete(pattern);
    throw invalid(pattern, 'it takes too long to match');
  }
}
