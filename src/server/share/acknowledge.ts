// What ShareFetch and ShareAcknowledge have in common: who may send them, their acknowledgements, and their results.

import { keyOf, type PartitionKey } from '../../coordinator/group/consumer/partitions.ts';
import { checkMemberId } from '../../coordinator/group/share/heartbeat.ts';
import type { Call } from '../../network/request-handler.ts';
import { messageOf } from '../../platform/errors.ts';
import { groupBy } from '../../platform/lists.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { ShareAcknowledge } from '../../protocol/messages/share-acknowledge.ts';
import type { Partition } from '../../replication/partition.ts';
import { DENIED } from '../access/rule.ts';
import { type BrokerContext, unknownCode } from '../context.ts';
import { endpointsOf } from '../nodes.ts';
import { type PartitionId, SessionEpoch, type ShareSession, type ShareSessions } from './sessions.ts';
import { type Acknowledgement, AckType, sizeOf } from './window.ts';

type Request = RequestOf<typeof ShareAcknowledge>;
type Batches = Request['topics'][number]['partitions'][number]['acknowledgementBatches'];

const RENEW_FROM_VERSION = 2;

export interface Rejection {
  readonly errorCode: number;
  readonly errorMessage: string;
}

/** Returns who sends the request, or throws an ApiError. */
export function senderOf({ groupId, memberId }: Request, { rights }: Call): { groupId: string; memberId: string } {
  if (groupId === null) throw new ApiError(ErrorCode.INVALID_REQUEST, 'The request has no group id.');
  if (rights && !rights.allows('Read', 'Group', groupId))
    throw new ApiError(DENIED.Group.errorCode, DENIED.Group.errorMessage);
  checkMemberId(memberId);
  return { groupId, memberId };
}

/** Returns a partition that the client may read and this broker leads, or throws an ApiError. */
export function ledPartition(
  { replicas }: BrokerContext,
  { rights }: Call,
  { topicId, index }: PartitionId,
): Partition {
  const topic = replicas.byId.get(topicId);
  if (topic && rights && !rights.allows('Read', 'Topic', topic.name))
    throw new ApiError(DENIED.Topic.errorCode, DENIED.Topic.errorMessage);
  const partition = topic?.partitions[index];
  if (!partition)
    throw new ApiError(unknownCode(topic, true), `There is no partition ${index} of ${topic?.name ?? topicId}.`);
  partition.logFor(-1);
  return partition;
}

/** The partitions of a response, each with one entry. */
export class Results<Entry extends object> {
  readonly #broker: BrokerContext;
  readonly #entries = new Map<PartitionKey, { id: PartitionId; entry: Partial<Entry>; hasMoved: boolean }>();

  constructor(broker: BrokerContext) {
    this.#broker = broker;
  }

  set(id: PartitionId, fields: Partial<Entry>, errorCode: number = ErrorCode.NONE): void {
    const key = keyOf(id.topicId, id.index);
    const known = this.#entries.get(key);
    const hasMoved = known?.hasMoved || errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER;
    this.#entries.set(key, { id, entry: { ...known?.entry, ...fields }, hasMoved });
  }

  /** A partition whose leader has changed names the new one, which saves the client a request for metadata. */
  finish(call: Call) {
    const { topicsById } = this.#broker.controller.image;
    const leaderIds: number[] = [];
    const responses = [...groupBy(this.#entries.values(), ({ id }) => id.topicId)].map(([topicId, entries]) => ({
      topicId,
      partitions: entries.map(({ id: { index }, entry, hasMoved }) => {
        const image = hasMoved ? topicsById.get(topicId)?.partitions[index] : undefined;
        if (image) leaderIds.push(image.leader);
        const currentLeader = image && { leaderId: image.leader, leaderEpoch: image.leaderEpoch };
        return { partitionIndex: index, ...entry, currentLeader };
      }),
    }));
    return { responses, nodeEndpoints: endpointsOf(leaderIds, call, this.#broker) };
  }
}

/** Returns runs of one type each, or throws an ApiError. */
function parse(batches: Batches, mayRenew: boolean): Acknowledgement[] {
  const runs: { firstOffset: number; lastOffset: number; type: number }[] = [];
  const invalid = (message: string): ApiError => new ApiError(ErrorCode.INVALID_REQUEST, message);
  for (const { firstOffset, lastOffset, acknowledgeTypes: types } of batches) {
    const endOffset = runs.at(-1)?.lastOffset ?? -1;
    if (firstOffset > lastOffset || firstOffset < endOffset)
      throw invalid('Acknowledgements must be in the order of their offsets.');
    if (firstOffset === endOffset)
      throw new ApiError(ErrorCode.INVALID_RECORD_STATE, `Offset ${firstOffset} is acknowledged twice.`);
    if (types.length !== 1 && types.length !== lastOffset - firstOffset + 1)
      throw invalid('A batch of acknowledgements must have one type, or one for each offset.');
    for (const [index, type] of types.entries()) {
      if (type < AckType.gap || type > AckType.renew) throw invalid(`There is no acknowledgement of type ${type}.`);
      if (type === AckType.renew && !mayRenew) throw invalid('A request that renews locks must say so in IsRenewAck.');
      const previous = runs.at(-1);
      const last = types.length === 1 ? lastOffset : firstOffset + index;
      if (index > 0 && previous?.type === type) previous.lastOffset = last;
      else runs.push({ firstOffset: firstOffset + index, lastOffset: last, type });
    }
  }
  return runs;
}

/**
 * Applies a request's acknowledgements before it returns, all of a partition's or none. Resolves once they are stored,
 * by when `report` has had the outcome for each partition that has any.
 */
export function applyAcknowledgements(
  request: Request,
  call: Call,
  { group, memberId }: ShareSession,
  report: (id: PartitionId, rejection?: Rejection) => void,
): Promise<unknown> {
  const { broker, counts } = group;
  const apply = async (id: PartitionId, batches: Batches): Promise<void> => {
    const acknowledgements = parse(batches, request.isRenewAck && call.version >= RENEW_FROM_VERSION);
    const partition = ledPartition(broker, call, id);
    const share = group.shares.get(partition);
    if (!share?.window)
      throw new ApiError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, `The group has no locks in ${partition.name}.`);
    if (!share.settings.mayRenew && acknowledgements.some(({ type }) => type === AckType.renew))
      throw new ApiError(ErrorCode.INVALID_RECORD_STATE, 'The group has share.renew.acknowledge.enable=false.');
    share.window.acknowledge(memberId, acknowledgements, share.rules);
    share.noteChange();
    share.waiters.wake(Infinity);
    for (const each of acknowledgements) (counts.acknowledged[each.type] as number) += sizeOf(each);
    await share.saved;
  };
  // A partition that is named twice has one outcome, which must hold for both.
  const named = request.topics
    .flatMap(({ topicId, partitions }) =>
      partitions.map(({ partitionIndex: index, acknowledgementBatches }) => ({
        id: { topicId, index },
        acknowledgementBatches,
      })),
    )
    .filter(({ acknowledgementBatches }) => acknowledgementBatches.length > 0);
  return Promise.all(
    [...groupBy(named, ({ id }) => keyOf(id.topicId, id.index)).values()].map((entries) => {
      const { id } = entries[0] as (typeof entries)[number];
      return apply(
        id,
        entries.flatMap(({ acknowledgementBatches }) => acknowledgementBatches),
      ).then(
        () => report(id),
        (error: unknown) => {
          if (!(error instanceof ApiError)) throw error;
          report(id, { errorCode: error.errorCode, errorMessage: messageOf(error) });
        },
      );
    }),
  );
}

export async function shareAcknowledge(
  request: Request,
  call: Call,
  sessions: ShareSessions,
): Promise<ResponseOf<typeof ShareAcknowledge>> {
  const { groupId, memberId } = senderOf(request, call);
  const { shareSessionEpoch: epoch } = request;
  if (epoch === SessionEpoch.opening)
    throw new ApiError(ErrorCode.INVALID_SHARE_SESSION_EPOCH, 'Only ShareFetch opens a share session.');
  const session = sessions.resume(groupId, memberId, epoch);
  const { broker } = session.group;
  const results = new Results<Rejection>(broker);
  const stored = applyAcknowledgements(request, call, session, (id, rejection) =>
    results.set(id, rejection ?? {}, rejection?.errorCode),
  );
  if (epoch === SessionEpoch.closing) sessions.end(session);
  await stored;
  return { acquisitionLockTimeoutMs: broker.groups.settingsOf(groupId).lockMs, ...results.finish(call) };
}
