// UnregisterBroker, version 0, which `kafka-cluster unregister` sends for a broker that has gone for good.
import { notRegistered, stillRunning, unregister } from '../../metadata/decisions/membership.ts';
import { rejectionOf, SUCCESS } from '../../metadata/decisions/outcome.ts';
import { UnregisterBroker } from '../../protocol/messages/unregister-broker.ts';
import { serve } from '../api-handler.ts';

export const unregisterBroker = serve(UnregisterBroker, ({ brokerId }, _call, { controller, config }) => {
  const { cluster } = controller;
  if (!cluster) return rejectionOf(brokerId === config.nodeId ? stillRunning(brokerId) : notRegistered(brokerId));
  return cluster.decide((draft) => unregister(draft, brokerId)).then(() => SUCCESS, rejectionOf);
});
