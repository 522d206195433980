import type { ConfigLayers } from '../config/precedence.ts';
import type { GroupCoordinator } from '../coordinator/group/coordinator.ts';
import type { NewStart } from '../coordinator/group/share/share-groups.ts';
import type { Controller } from '../metadata/controller.ts';
import type { CreationRules } from '../metadata/decisions/topics.ts';
import type { Machine } from '../platform/machine.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import type { DescribeMirrors } from '../protocol/mirror-messages.ts';
import type { BudgetEnforcer } from '../replication/budget-enforcer.ts';
import type { ReplicaManager } from '../replication/replica-manager.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';

/** What the mirrors of one broker work with. */
export interface MirrorParts {
  readonly machine: Machine;
  readonly clusterId: string;
  readonly controller: Controller;
  readonly replicas: ReplicaManager;
  readonly groups: GroupCoordinator;
  readonly budget: BudgetEnforcer;
  readonly hasAuthorizer: boolean;
  tiers(): RemoteLogManager | undefined;
  layers(): ConfigLayers;
  creationRules(): CreationRules;
  advanceShareGroup(groupId: string, starts: readonly NewStart[]): Promise<void>;
}

export type MirrorStatus = ResponseBodyOf<typeof DescribeMirrors>['mirrors'][number];
export type PartitionStatus = MirrorStatus['partitions'][number];
