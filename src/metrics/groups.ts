import type { AnyGroup } from '../coordinator/group/shard.ts';
import { bytesOf, sumOf } from '../platform/lists.ts';
import { withTimeout } from '../platform/time/clock.ts';
import { type GroupLag, reportLag } from '../reports/lag.ts';
import { brokerSource } from '../reports/source/broker.ts';
import type { BrokerContext } from '../server/context.ts';
import { loadedShares } from '../server/share/load.ts';
import type { ShareSessions } from '../server/share/sessions.ts';
import type { SharePartition } from '../server/share/share-partition.ts';
import { AckType } from '../server/share/window.ts';
import type { Log } from '../storage/log/log.ts';
import type { GroupHold } from '../storage/policy/group-hold.ts';
import { heldBackBytes } from '../storage/policy/retention.ts';
import { acrossTiers, type LogSummary } from '../storage/policy/summary.ts';
import {
  type Collect,
  counter,
  type Family,
  gauge,
  kafkaGauge,
  type Labels,
  NO_LABELS,
  partitionsIn,
  type Sample,
  type Scrape,
} from './family.ts';

const GROUPS = 'kafka.coordinator.group:type=GroupMetadataManager,name=';
/** After a start, groups and segments must be loaded. A scrape goes without them rather than time out. */
const MAX_WAIT_MS = 4000;

interface Reading {
  readonly groups: readonly AnyGroup[];
  readonly lags: readonly GroupLag[];
}

const underWay = new WeakMap<BrokerContext, Promise<Reading>>();

async function read(broker: BrokerContext): Promise<Reading> {
  return { groups: await broker.groups.list(), lags: await reportLag(brokerSource(broker)) };
}

function readInTime({ broker }: Scrape): Promise<Reading | undefined> {
  const reading = underWay.get(broker) ?? read(broker).finally(() => underWay.delete(broker));
  underWay.set(broker, reading);
  return withTimeout(broker.machine.clock, MAX_WAIT_MS, reading, () => undefined);
}

async function labelledLags(scrape: Scrape): Promise<[Labels, GroupLag][]> {
  const { lags = [] } = (await scrape.once(readInTime)) ?? {};
  return scrape.map(lags, (lag) => [
    { consumergroup: lag.group, topic: lag.topic, partition: `${lag.partition}` },
    lag,
  ]);
}

function perCommit(read: (lag: GroupLag, nowMs: number) => number): Collect {
  return async (scrape) => {
    const lags = await scrape.once(labelledLags);
    const nowMs = scrape.broker.machine.clock.wallMs();
    return scrape.map(lags, ([labels, lag]): Sample => [labels, read(lag, nowMs)]);
  };
}

function overGroups(count: (group: AnyGroup) => number): Collect {
  return async (scrape) => {
    const reading = await scrape.once(readInTime);
    return reading ? [[NO_LABELS, sumOf(reading.groups, count)]] : [];
  };
}

const members: Collect = async (scrape) =>
  scrape.map((await scrape.once(readInTime))?.groups ?? [], ({ id, membership }) => [
    { consumergroup: id },
    membership.members.size,
  ]);

const secondsUntilLoss = ({ lossAtMs }: GroupLag, nowMs: number): number =>
  lossAtMs === null ? Infinity : Math.max(0, Math.round((lossAtMs - nowMs) / 1000));

/** Only the leader reports, so that a sum over the brokers counts a partition once. A scrape starts no inspection. */
function perHold(read: (summary: LogSummary, hold: GroupHold, log: Log) => number): Collect {
  return (scrape) =>
    scrape.map(scrape.once(partitionsIn), ({ labels, partition }): Sample | undefined => {
      const log = partition.isLeader ? partition.stored?.servedLog : undefined;
      if (!log?.config.retentionGroups || log.segments.all.some(({ facts }) => !facts)) return undefined;
      const summary = log.summarise();
      const hold = summary.groupHold;
      return hold && [{ ...labels, consumergroup: 'group' in hold ? hold.group : '' }, read(summary, hold, log)];
    });
}

/** A broker that has had no share group since its start has no such samples. */
function ofShares(read: (sessions: ShareSessions) => Sample[]): Collect {
  return async ({ broker }) => {
    const shares = await loadedShares(broker)?.catch(() => undefined);
    return shares ? read(shares.sessions) : [];
  };
}

function perShare(read: (share: SharePartition) => number): Collect {
  return ofShares(({ shares }) =>
    shares.map((share) => {
      const { key, partition } = share;
      return [{ consumergroup: key.groupId, topic: partition.topic.name, partition: `${key.partition}` }, read(share)];
    }),
  );
}

// biome-ignore format: a table
export const GROUP_FAMILIES: readonly Family[] = [
  gauge('kafka_consumergroup_lag', "The offsets from a group's commit to the partition's end. For a share group, those that it has not finished.",
    perCommit(({ lagRecords, lostRecords }) => lagRecords + lostRecords)),
  gauge('kafka_consumergroup_current_offset', "A group's committed offset, or a share group's first unfinished one.",
    perCommit(({ committedOffset }) => committedOffset)),
  gauge('klamm_consumergroup_seconds_until_loss',
    "How long until retention may delete a group's next unread record; +Inf if nothing will.",
    perCommit(secondsUntilLoss)),
  gauge('klamm_consumergroup_lost_records', 'The offsets that were deleted before the group read them.',
    perCommit(({ lostRecords }) => lostRecords)),
  gauge('klamm_log_group_held_bytes',
    'The bytes, in either tier, that retention would delete but for klamm.retention.groups, with the group that is furthest behind.',
    perHold((summary, _, { config, context }) => heldBackBytes(summary, config, context.clock.wallMs()))),
  gauge('klamm_log_group_unread_bytes',
    'The bytes of all segments that those groups have not committed past, which the disk budget cannot delete either.',
    perHold((summary, { offset }) => bytesOf(acrossTiers(summary).segments.filter(({ endOffset }) => endOffset > offset)))),
  gauge('kafka_consumergroup_members', "A group's members.",
    members),
  gauge('klamm_share_sessions', 'The share consumers that fetch from this broker.',
    ofShares(({ count }) => [[NO_LABELS, count]])),
  gauge('klamm_share_locked_records', "The records that a share group's members hold.",
    perShare(({ window }) => window?.lockedCount ?? 0)),
  gauge('klamm_share_dead_letters_held', '1 while a share group waits for dead letters that cannot be written.',
    perShare(({ deadLetterFault }) => Number(deadLetterFault !== undefined))),
  counter('klamm_share_acknowledged_records_total', 'The records that share consumers have acknowledged, by type.',
    ofShares(({ counts }) => Object.entries(AckType).map(([type, index]) => [{ type }, counts.acknowledged[index] ?? 0]))),
  counter('klamm_share_expired_locks_total', 'The records whose locks have run out.',
    ofShares(({ counts }) => [[NO_LABELS, counts.expiredLocks]])),
  counter('klamm_share_dead_letters_total', 'The dead letters that have been written.',
    ofShares(({ counts }) => [[NO_LABELS, counts.deadLetters]])),
  kafkaGauge(`${GROUPS}NumOffsets`, 'Committed offsets, over all groups.',
    overGroups(({ offsets }) => offsets.slots().length)),
  kafkaGauge(`${GROUPS}NumGroups`, 'Groups on the classic protocol.',
    overGroups(({ membership }) => Number(membership.type === 'classic'))),
  ...['Empty', 'PreparingRebalance', 'CompletingRebalance', 'Stable'].map((state) =>
    kafkaGauge(`${GROUPS}NumGroups${state}`, `Classic groups in the state ${state}.`,
      overGroups(({ membership }) => Number(membership.type === 'classic' && membership.state === state)))),
];
