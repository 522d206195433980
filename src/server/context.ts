import type { BrokerConfig } from '../config/broker-config.ts';
import type { ConfigLayers } from '../config/precedence.ts';
import type { GroupCoordinator } from '../coordinator/group/coordinator.ts';
import type { TransactionCoordinator } from '../coordinator/transaction/coordinator.ts';
import type { BackupPlace } from '../metadata/backup-places.ts';
import type { Controller } from '../metadata/controller.ts';
import type { Mirrors } from '../mirror/mirrors.ts';
import type { Call, DelayedResponse, NO_RESPONSE, RequestHandler } from '../network/request-handler.ts';
import type { Machine } from '../platform/machine.ts';
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { AskBroker } from '../protocol/own-messages.ts';
import type { BackupHolds } from '../replication/backup-holds.ts';
import type { BudgetEnforcer } from '../replication/budget-enforcer.ts';
import type { Eraser } from '../replication/erasure/eraser.ts';
import type { LogMover } from '../replication/log-mover.ts';
import type { HostedTopic, ReplicaManager } from '../replication/replica-manager.ts';
import type { LogManager } from '../storage/manager/log-manager.ts';
import type { SideCopyPurger } from '../storage/manager/side-copy-purger.ts';
import type { SideCopySweeper } from '../storage/manager/side-copy-sweeper.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { FetchSessions } from './fetch/fetch-sessions.ts';
import type { BrokerHistory } from './history.ts';
import type { Security } from './security.ts';

/** The backups that the broker takes itself. */
export interface OwnBackups {
  readonly url: string;
  readonly intervalMs: number;
  readonly failureCount: number;
  /** The time of the latest backup's cut, or of the broker's start if there has been none. */
  readonly sinceMs: number;
  isAt(place: BackupPlace): boolean;
  /** Writes the orders to erase and the maximum ages there. */
  reach(place: BackupPlace): Promise<void>;
}

/** What handlers work with. `config` and `layers` follow dynamic changes, so read them afresh. */
export interface BrokerContext {
  readonly machine: Machine;
  readonly clusterId: string;
  readonly metadataDirectoryId: Uuid;
  readonly controller: Controller;
  readonly replicas: ReplicaManager;
  readonly storage: LogManager;
  readonly budget: BudgetEnforcer;
  readonly sideCopies: SideCopySweeper;
  readonly copyPurger: SideCopyPurger;
  readonly mover: LogMover;
  readonly eraser: Eraser;
  readonly mirrors: { readonly loaded: Mirrors | undefined; load(): Promise<Mirrors> };
  readonly backupHolds: BackupHolds;
  /** This is undefined unless `klamm.backup.url` is set. */
  readonly backups?: OwnBackups;
  readonly groups: GroupCoordinator;
  readonly transactions: TransactionCoordinator;
  /** This is undefined unless remote storage is on. */
  readonly tiers?: RemoteLogManager;
  readonly fetchSessions: FetchSessions;
  readonly history: BrokerHistory;
  readonly security: Security;
  readonly config: BrokerConfig;
  readonly layers: ConfigLayers;
  /** Answers another broker's question. Reports lie above the server, so the node supplies this. */
  answer(request: RequestOf<typeof AskBroker>, signal: AbortSignal): Promise<ResponseOf<typeof AskBroker>>;
}

/** Newer versions of a request name a topic by its id, and leave the name empty. */
export function findTopic({ replicas }: BrokerContext, name: string, id: Uuid): HostedTopic | undefined {
  return id === ZERO_UUID ? replicas.byName.get(name) : replicas.byId.get(id);
}

/** Returns the error code for a partition that was not found. */
export function unknownCode(topic: HostedTopic | undefined, usesIds: boolean): number {
  return !topic && usesIds ? ErrorCode.UNKNOWN_TOPIC_ID : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
}

/** A response, none, or an error, which closes the connection. */
export type HandlerResult<Response> = Response | typeof NO_RESPONSE | Error;

/**
 * The request's bytes are borrowed until the handler returns, or until `endRun` if it has one: whatever waits
 * longer must copy them. The connection's next request waits for a promise.
 */
export type Handle<A extends Api> = (
  request: RequestOf<A>,
  call: Call,
  broker: BrokerContext,
) =>
  | HandlerResult<ResponseOf<A>>
  | Promise<HandlerResult<ResponseOf<A>>>
  | DelayedResponse<HandlerResult<ResponseOf<A>>>;

export type ApiHandler = RequestHandler<BrokerContext>;

/** The request type also needs a rule in `access/`. */
export function serve<A extends Api>(api: A, handle: Handle<A>): { api: A; handle: ApiHandler['handle'] } {
  return { api, handle };
}
