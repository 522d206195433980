import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from './context.ts';

/** Newer versions of a request name a topic by its id, and leave the name empty. */
export function findTopic({ replicas }: BrokerContext, name: string, id: Uuid): HostedTopic | undefined {
  return id === ZERO_UUID ? replicas.byName.get(name) : replicas.byId.get(id);
}

/** For a partition that was not found. */
export function unknownCode(topic: HostedTopic | undefined, usesIds: boolean): number {
  return !topic && usesIds ? ErrorCode.UNKNOWN_TOPIC_ID : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
}
