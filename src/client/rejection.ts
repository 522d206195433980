import { codeOf, KlammError } from '../platform/errors.ts';
import { ErrorCode } from '../protocol/error-codes.ts';

type Name = keyof typeof ErrorCode;

/** These errors clear by themselves, or once the client has refreshed its metadata. */
const RETRIABLE: readonly Name[] = [
  'UNKNOWN_TOPIC_OR_PARTITION',
  'LEADER_NOT_AVAILABLE',
  'NOT_LEADER_OR_FOLLOWER',
  'REQUEST_TIMED_OUT',
  'BROKER_NOT_AVAILABLE',
  'REPLICA_NOT_AVAILABLE',
  'NETWORK_EXCEPTION',
  'COORDINATOR_LOAD_IN_PROGRESS',
  'COORDINATOR_NOT_AVAILABLE',
  'NOT_COORDINATOR',
  'NOT_ENOUGH_REPLICAS',
  'NOT_ENOUGH_REPLICAS_AFTER_APPEND',
  'NOT_CONTROLLER',
  'KAFKA_STORAGE_ERROR',
  'LISTENER_NOT_FOUND',
  'FENCED_LEADER_EPOCH',
  'UNKNOWN_LEADER_EPOCH',
  'OFFSET_NOT_AVAILABLE',
  'UNSTABLE_OFFSET_COMMIT',
];
const LOST_CONNECTION = ['KLAMM_DISCONNECTED', 'KLAMM_UNREACHABLE', 'KLAMM_TIMED_OUT'];

/** These explain the responses that carry an error code and no message. */
const MEANINGS: Partial<Record<Name, string>> = {
  OFFSET_OUT_OF_RANGE: 'the offset is outside the log. `klamm get-offsets` shows its ends',
  UNKNOWN_TOPIC_OR_PARTITION: 'there is no such topic or partition. `klamm topics --describe` shows them',
  LEADER_NOT_AVAILABLE: 'the partition has no leader. Start a broker that holds it',
  MESSAGE_TOO_LARGE: "a batch is larger than the topic's max.message.bytes. Raise that config",
  INVALID_TOPIC_EXCEPTION: 'the name is not allowed. Use up to 249 letters, digits, dots, dashes and underscores',
  NOT_ENOUGH_REPLICAS: 'fewer replicas are in sync than min.insync.replicas. Start the missing brokers',
  COORDINATOR_NOT_AVAILABLE: 'there is no coordinator. Check that offsets.topic.replication.factor brokers are up',
  TOPIC_AUTHORIZATION_FAILED: 'this user may not do that to the topic. Ask for an ACL',
  GROUP_AUTHORIZATION_FAILED: 'this user may not do that to the group. Ask for an ACL',
  CLUSTER_AUTHORIZATION_FAILED: 'this user may not do that to the cluster. Ask for an ACL',
  POLICY_VIOLATION: "the topic's configs forbid it. Check its cleanup.policy",
  NON_EMPTY_GROUP: 'the group has members. Stop them first',
  GROUP_ID_NOT_FOUND: 'there is no such group. `klamm consumer-groups --list` shows them',
  GROUP_SUBSCRIBED_TO_TOPIC: 'members of the group read the topic. Stop them first',
  INCONSISTENT_GROUP_PROTOCOL: "the group's members use another protocol or assignor. Use another group",
};

export function errorName(errorCode: number): string {
  return Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0] ?? `error ${errorCode}`;
}

export interface ResponseStatus {
  errorCode: number;
  errorMessage?: string | null;
}

/** An error code from a broker. In the message, `what` follows the word "Cannot". */
export class Rejection extends KlammError {
  readonly errorCode: number;
  /** The cause and its code, without what was tried. */
  readonly reason: string;
  readonly isRetriable: boolean;

  constructor(what: string, { errorCode, errorMessage }: ResponseStatus, { isFinal = false } = {}) {
    const name = errorName(errorCode) as Name;
    const cause = errorMessage?.trim().replace(/\.$/, '') || MEANINGS[name] || name.toLowerCase().replaceAll('_', ' ');
    const reason = `${cause} (${name}).`;
    super('KLAMM_REFUSED', `Cannot ${what}: ${reason}`);
    this.errorCode = errorCode;
    this.reason = reason;
    this.isRetriable = !isFinal && RETRIABLE.includes(name);
  }
}

/** Throws unless the response is a success. A topic that the user named and that is unknown is not retried. */
export function accepted<V extends ResponseStatus>(what: string, status: V | undefined): V {
  if (!status) throw new KlammError('KLAMM_MALFORMED', `Cannot ${what}: the broker's response leaves it out.`);
  if (status.errorCode === ErrorCode.NONE) return status;
  throw new Rejection(what, status, { isFinal: status.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
}

export function isRetriable(error: unknown): boolean {
  return error instanceof Rejection ? error.isRetriable : LOST_CONNECTION.includes(codeOf(error) ?? '');
}

export function isRejection(error: unknown, ...names: Name[]): error is Rejection {
  return error instanceof Rejection && names.some((name) => ErrorCode[name] === error.errorCode);
}
