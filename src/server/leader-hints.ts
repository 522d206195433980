// With a rejection, a client is told who leads now and where that is, which saves it asking for metadata.
import type { Call } from '../network/request-handler.ts';
import type { BrokerContext } from './context.ts';

export function endpointsOf(leaderIds: Iterable<number>, { listener }: Call, { config, replicas }: BrokerContext) {
  return [...new Set(leaderIds)].flatMap((nodeId) => {
    const isOwn = nodeId === config.nodeId;
    const at = isOwn
      ? { ...listener, rack: config.rack }
      : replicas.replication?.link.endpointOf(nodeId, listener.name);
    return at ? [{ nodeId, host: at.host, port: at.port, rack: at.rack }] : [];
  });
}
