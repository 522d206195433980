// Tells the broker's log who sent a request that deletes, moves or resets something. What changes topics, configs,
// users, quotas and ACLs is told by `Controller.changeAs`.

import type { Commit } from '../coordinator/group/offset-requests.ts';
import type { GroupShard } from '../coordinator/group/shard.ts';
import type { Call } from '../network/request-handler.ts';
import { type LogFields, quoted } from '../platform/logger.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import { ForgetErasure } from '../protocol/erasure-messages.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../protocol/messages/alter-partition-reassignments.ts';
import { AlterReplicaLogDirs } from '../protocol/messages/alter-replica-log-dirs.ts';
import { AlterShareGroupOffsets } from '../protocol/messages/alter-share-group-offsets.ts';
import { DeleteGroups } from '../protocol/messages/delete-groups.ts';
import { DeleteRecords } from '../protocol/messages/delete-records.ts';
import { DeleteShareGroupOffsets } from '../protocol/messages/delete-share-group-offsets.ts';
import { ElectLeaders } from '../protocol/messages/elect-leaders.ts';
import { OffsetDelete } from '../protocol/messages/offset-delete.ts';
import { UnregisterBroker } from '../protocol/messages/unregister-broker.ts';
import { PutMirror, StopMirror } from '../protocol/mirror-messages.ts';
import { AcceptLoss } from '../protocol/own-messages.ts';
import { WriteStampedMarkers } from '../protocol/own-transaction-fields.ts';
import { audit, type Deed, withoutSecrets } from '../security/audit.ts';
import type { ApiHandler, BrokerContext } from './context.ts';

const MAX_LISTED = 100;

/** One thing that a request asked for, and how that went. */
interface Outcome extends Deed {
  readonly errorCode: number | undefined;
}

/** One partition's part in a request. */
interface Item {
  readonly errorCode?: number | undefined;
  readonly text: string;
}

/** After these errors a change may have been made, or may yet be. */
const UNSURE: readonly number[] = [ErrorCode.REQUEST_TIMED_OUT];

/** Gives one outcome for the items that succeeded, and one for those that may have. */
function together(event: string, text: string, fields: LogFields, items: readonly Item[]): Outcome[] {
  return [ErrorCode.NONE, ...UNSURE].flatMap((errorCode) => {
    const all = items.filter((item) => (item.errorCode ?? ErrorCode.NONE) === errorCode).map((item) => item.text);
    const list =
      all.slice(0, MAX_LISTED).join(', ') + (all.length > MAX_LISTED ? ` and ${all.length - MAX_LISTED} more` : '');
    return all.length > 0 ? { errorCode, event, text: `${text} ${list}`, fields } : [];
  });
}

/** Looks up what a request asked for each partition, since a response need not be in the request's order. */
function byPartition<Part extends { partitionIndex: number }>(
  topics: readonly (readonly [name: string, partitions: readonly Part[]])[],
): (topic: string | undefined, partition: number | undefined) => Part | undefined {
  const parts = new Map(topics.flatMap(([name, all]) => all.map((part) => [`${name}-${part.partitionIndex}`, part])));
  return (topic, partition) => parts.get(`${topic}-${partition}`);
}

type Tell<A extends Api> = (
  request: RequestOf<A>,
  response: ResponseOf<A>,
  broker: BrokerContext,
  call: Call,
) => Outcome[];

const teller = <A extends Api>(api: A, tell: Tell<A>) =>
  [api.key, tell as (request: never, response: never, broker: BrokerContext, call: Call) => Outcome[]] as const;

const TELLERS = new Map([
  teller(DeleteRecords, (request, { topics = [] }) => {
    const asked = byPartition(request.topics.map(({ name, partitions }) => [name, partitions]));
    return topics.flatMap(({ name: topic, partitions = [] }) => {
      const items = partitions.map(({ partitionIndex, errorCode, lowWatermark }) => {
        const offset = asked(topic, partitionIndex)?.offset;
        const limit = offset !== -1 ? `offset ${offset}` : errorCode ? 'its end' : `offset ${lowWatermark}`;
        return { errorCode, text: `${topic}-${partitionIndex} below ${limit}` };
      });
      return together('records-deleted', 'deleted the records of', { topic }, items);
    });
  }),
  teller(DeleteGroups, (_request, { results = [] }) =>
    results.map(({ groupId: group = '', errorCode }) => {
      return { errorCode, event: 'group-deleted', text: `deleted the group ${quoted(group)}`, fields: { group } };
    }),
  ),
  teller(OffsetDelete, ({ groupId: group }, { topics = [] }) => {
    const items = topics.flatMap(({ name, partitions = [] }) =>
      partitions.map(({ partitionIndex, errorCode }) => ({ errorCode, text: `${name}-${partitionIndex}` })),
    );
    return together('offsets-deleted', `deleted the offsets of the group ${quoted(group)} in`, { group }, items);
  }),
  teller(AlterShareGroupOffsets, ({ groupId: group, topics }, { errorCode: whole, responses = [] }) => {
    const asked = byPartition(topics.map(({ topicName, partitions }) => [topicName, partitions]));
    const items = responses.flatMap(({ topicName, partitions = [] }) =>
      partitions.map(({ partitionIndex, errorCode }) => ({
        errorCode: whole || errorCode,
        text: `${topicName}-${partitionIndex} to ${asked(topicName, partitionIndex)?.startOffset}`,
      })),
    );
    return together('offsets-set', `set the offsets of the share group ${quoted(group)}:`, { group }, items);
  }),
  teller(DeleteShareGroupOffsets, ({ groupId: group }, { errorCode: whole, responses = [] }) => {
    const items = responses.map(({ topicName = '', errorCode }) => ({
      errorCode: whole || errorCode,
      text: topicName,
    }));
    return together('offsets-deleted', `deleted the offsets of the share group ${quoted(group)} in`, { group }, items);
  }),
  teller(AlterPartitionReassignments, ({ topics }, response, { controller }) => {
    // A single node accepts only the assignment that it has.
    if (!controller.cluster) return [];
    const asked = byPartition(topics.map(({ name, partitions }) => [name, partitions]));
    const unknown = topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map((each) => ({ ...each, errorCode: response.errorCode })),
    }));
    return (response.errorCode ? unknown : (response.responses ?? [])).flatMap(
      ({ name: topic = '', partitions = [] }) => {
        const items = partitions.map(({ partitionIndex, errorCode }) => {
          const replicas = asked(topic, partitionIndex)?.replicas;
          return {
            errorCode,
            text: `${topic}-${partitionIndex} ${replicas ? `to [${replicas}]` : 'back, cancelling its move'}`,
          };
        });
        return controller.image.topics.has(topic)
          ? together('partitions-reassigned', 'reassigned', { topic }, items)
          : [];
      },
    );
  }),
  teller(AlterReplicaLogDirs, ({ dirs }, { results = [] }) => {
    const asked = byPartition(
      dirs.flatMap(({ path, topics }) =>
        topics.map(
          ({ name, partitions }) => [name, partitions.map((partitionIndex) => ({ partitionIndex, path }))] as const,
        ),
      ),
    );
    return results.flatMap(({ topicName: topic, partitions = [] }) => {
      const items = partitions.map(({ partitionIndex, errorCode }) => {
        return { errorCode, text: `${topic}-${partitionIndex} to ${quoted(asked(topic, partitionIndex)?.path ?? '')}` };
      });
      return together('replicas-moved', 'moved the replica of', { topic }, items);
    });
  }),
  teller(ElectLeaders, ({ electionType }, { replicaElectionResults = [] }) =>
    replicaElectionResults.flatMap(({ topic, partitionResult = [] }) => {
      const items = partitionResult.map(({ partitionId, errorCode }) => ({
        errorCode,
        text: `${topic}-${partitionId}`,
      }));
      const text = `elected ${electionType === 0 ? 'the preferred' : 'an unclean'} leader of`;
      return together('leaders-elected', text, { topic }, items);
    }),
  ),
  teller(WriteStampedMarkers, (request, { markers = [] }, _broker, { clientId }) =>
    request.markers.flatMap(({ producerId, transactionResult: commits, decidedMs }, at) => {
      // A coordinator stamps its markers. One of an earlier release does not, and is known by its client id.
      if (decidedMs >= 0 || /^broker-\d+$/.test(clientId ?? '')) return [];
      const text = `${commits ? 'committed' : 'aborted'} the transaction of producer ${producerId}, past its coordinator, in`;
      return (markers[at]?.topics ?? []).flatMap(({ name: topic, partitions = [] }) => {
        const items = partitions.map(({ partitionIndex, errorCode }) => ({
          errorCode,
          text: `${topic}-${partitionIndex}`,
        }));
        return together('transaction-ended', text, { topic }, items);
      });
    }),
  ),
  teller(UnregisterBroker, ({ brokerId }, { errorCode }) => [
    {
      errorCode,
      event: 'broker-unregistered',
      text: `unregistered broker ${brokerId}`,
      fields: { broker: `${brokerId}` },
    },
  ]),
  teller(AcceptLoss, ({ topic, partition, nextOffset }, { errorCode }) => {
    const text = `accepted the loss in ${topic}-${partition}, which goes on from offset ${nextOffset}`;
    return [{ errorCode, event: 'loss-accepted', text, fields: { topic } }];
  }),
  teller(ForgetErasure, ({ id }, { errorCode }) => [
    { errorCode, event: 'erasure-forgotten', text: `removed the order of the erasure ${id}`, fields: { order: id } },
  ]),
  teller(PutMirror, ({ name: mirror, alters, source, include, properties }, { errorCode }) => {
    const given = [
      ...(source === null ? [] : [`source ${quoted(withoutSecrets(source))}`]),
      ...(include === null ? [] : [`topics ${quoted(include)}`]),
      ...(properties?.length ? ['client properties (hidden)'] : []),
    ];
    const verb = alters ? 'changed' : 'created';
    const text = `${verb} the mirror ${quoted(mirror)}: ${given.join(', ')}`;
    return [{ errorCode, event: `mirror-${verb}`, text, fields: { mirror } }];
  }),
  teller(StopMirror, ({ name: mirror, isForced }, { errorCode }) => {
    const text = `asked the mirror ${quoted(mirror)} to stop${isForced ? ', by force' : ''}`;
    return [{ errorCode, event: 'mirror-stop-asked', text, fields: { mirror } }];
  }),
]);

function tellOf(outcomes: readonly Outcome[], call: Call, { machine }: BrokerContext): void {
  const [done, unsure] = [
    outcomes.filter(({ errorCode }) => !errorCode),
    outcomes.filter(({ errorCode = 0 }) => UNSURE.includes(errorCode)),
  ];
  audit(machine.logger, call, done);
  audit(machine.logger, call, unsure, true);
}

/** The handlers that have a teller respond with a value or a promise. */
export function audited(handler: ApiHandler): ApiHandler {
  const tell = TELLERS.get(handler.api.key);
  if (!tell) return handler;
  return {
    ...handler,
    async handle(request, call, broker) {
      const response = await handler.handle(request, call, broker);
      tellOf(tell(request, response as never, broker, call), call, broker);
      return response;
    },
  };
}

const MAX_GROUPS_PER_CONNECTION = 100;
const groupsByConnection = new WeakMap<object, Set<string>>();

/**
 * A reset is a commit by a client that is no member of the group. So is every commit of a consumer that assigns its own
 * partitions, so only these count: one that goes back, an admin client's, and a connection's first for the group.
 */
export function mayBeReset({ groupId, generationId, topics }: Commit, shard: GroupShard, call: Call): boolean {
  if (generationId >= 0 || !call.connection) return false;
  const known = groupsByConnection.get(call.connection) ?? new Set();
  groupsByConnection.set(call.connection, known);
  if (known.size >= MAX_GROUPS_PER_CONNECTION && !known.has(groupId)) known.clear();
  if (known.size < known.add(groupId).size || /admin/i.test(call.clientId ?? '')) return true;
  const offsets = shard.groups.get(groupId)?.offsets;
  return topics.some(({ name, topicId = '', partitions }) => {
    const topic = shard.context.image.topicsById.get(topicId)?.name ?? name;
    return partitions.some(
      (each) => each.committedOffset < (offsets?.get(topic, each.partitionIndex)?.committed?.offset ?? 0),
    );
  });
}

/** `results` are in the order of the commit's topics and partitions. */
export function auditReset(
  { groupId: group, topics }: Commit,
  results: readonly { partitions: readonly { errorCode: number }[] }[],
  call: Call,
  broker: BrokerContext,
): void {
  const items = topics.flatMap(({ name, topicId = '', partitions }, at) =>
    partitions.map(({ partitionIndex, committedOffset }, index) => ({
      errorCode: results[at]?.partitions[index]?.errorCode,
      text: `${broker.controller.image.topicsById.get(topicId)?.name ?? name}-${partitionIndex} to ${committedOffset}`,
    })),
  );
  const text = `set the offsets of the group ${quoted(group)}, without being a member:`;
  tellOf(together('offsets-set', text, { group }, items), call, broker);
}
