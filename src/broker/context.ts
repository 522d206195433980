import type { BrokerConfig } from '../config/broker-config.ts';
import type { ConfigLayers } from '../config/resolve.ts';
import type { GroupCoordinator } from '../groups/coordinator.ts';
import type { Controller } from '../metadata/controller.ts';
import type { Machine } from '../platform/machine.ts';
import type { Uuid } from '../platform/uuid.ts';
import type { Replicas } from '../replication/replicas.ts';
import type { SideCopySweeper } from '../storage/side-copy-sweeper.ts';
import type { Storage } from '../storage/storage.ts';
import type { Tiers } from '../tiering/tiers.ts';
import type { TransactionCoordinator } from '../transactions/coordinator.ts';
import type { FetchSessions } from './fetch-sessions.ts';
import type { Security } from './security.ts';

/** What handlers work with. `config` and `layers` follow dynamic changes, so read them afresh. */
export interface BrokerContext {
  readonly machine: Machine;
  readonly clusterId: string;
  readonly metadataDirectoryId: Uuid;
  readonly controller: Controller;
  readonly replicas: Replicas;
  readonly storage: Storage;
  readonly sideCopies: SideCopySweeper;
  readonly groups: GroupCoordinator;
  readonly transactions: TransactionCoordinator;
  /** Undefined unless remote storage is on. */
  readonly tiers?: Tiers;
  readonly fetchSessions: FetchSessions;
  readonly security: Security;
  readonly config: BrokerConfig;
  readonly layers: ConfigLayers;
}
