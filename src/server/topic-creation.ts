import { validateTopicConfigs } from '../config/validate.ts';
import { type Placement, Spread } from '../metadata/decisions/placement.ts';
import type { CreationRules } from '../metadata/decisions/topics.ts';
import { lazy } from '../platform/lazy.ts';
import { randomUuid, ZERO_UUID } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { BrokerContext } from './context.ts';

/**
 * A placement serves one decision, since its choice of directories starts from the partitions that exist at that
 * moment.
 */
export function placementOn(broker: Pick<BrokerContext, 'storage' | 'config' | 'controller'>): Placement {
  const { image, cluster } = broker.controller;
  if (cluster) {
    const spread = lazy(() => new Spread(image));
    return {
      nodeId: broker.config.nodeId,
      nextDirectoryId: () => ZERO_UUID,
      cluster: { brokers: image.brokers, spread },
    };
  }
  const chooser = lazy(() => broker.storage.directoryChooser());
  return { nodeId: broker.config.nodeId, nextDirectoryId: () => chooser()() };
}

/** Places the partitions that a client asks for. The coordinators' topics are created whatever the limit. */
export function limitedPlacementOn(broker: BrokerContext): Placement {
  const placement = placementOn(broker);
  const { maxPartitions } = broker.config.limits;
  let count: number | undefined;
  return {
    ...placement,
    nextDirectoryId() {
      count ??= [...broker.controller.image.topics.values()].reduce((sum, topic) => sum + topic.partitions.length, 0);
      if (count++ < maxPartitions) return placement.nextDirectoryId();
      const message = `There would be more than ${maxPartitions} partitions. Delete topics, or raise klamm.max.partitions.`;
      throw new ApiError(ErrorCode.POLICY_VIOLATION, message);
    },
  };
}

export function creationRulesOn(broker: BrokerContext): CreationRules {
  return {
    ...limitedPlacementOn(broker),
    defaultPartitions: broker.config.numPartitions,
    defaultReplicationFactor: broker.config.defaultReplicationFactor,
    factorConfig: 'default.replication.factor',
    newTopicId: () => randomUuid(broker.machine.random),
    validateConfigs: (entries) => validateTopicConfigs(entries, broker.layers),
  };
}
