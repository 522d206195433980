import { validateTopicConfigs } from '../config/validate.ts';
import type { CreationRules } from '../metadata/decisions/create-topics.ts';
import type { Placement } from '../metadata/decisions/placement.ts';
import { lazy } from '../platform/lazy.ts';
import { randomUuid } from '../platform/uuid.ts';
import type { BrokerContext } from './context.ts';

/** For one decision: the choice of directories starts from the partitions that exist at that moment. */
export function placementOn(broker: Pick<BrokerContext, 'storage' | 'config'>): Placement {
  const chooser = lazy(() => broker.storage.directoryChooser());
  return { nodeId: broker.config.nodeId, nextDirectoryId: () => chooser()() };
}

export function creationRulesOn(broker: BrokerContext): CreationRules {
  return {
    ...placementOn(broker),
    defaultPartitions: broker.config.numPartitions,
    defaultReplicationFactor: broker.config.defaultReplicationFactor,
    newTopicId: () => randomUuid(broker.machine.random),
    validateConfigs: (entries) => validateTopicConfigs(entries, broker.layers),
  };
}
