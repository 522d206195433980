import type { Call } from '../network/request-handler.ts';
import type { BrokerContext } from './context.ts';

export interface Node {
  readonly nodeId: number;
  readonly host: string;
  readonly port: number;
  readonly rack: string | null;
  readonly isFenced: boolean;
}

/**
 * Returns the brokers as a client reaches them: on their listener with the same name as the one that the client used.
 */
export function nodesFor({ controller, config }: BrokerContext, { listener }: Call, withFenced = false): Node[] {
  const self = { nodeId: config.nodeId, host: listener.host, port: listener.port, rack: config.rack, isFenced: false };
  const nodes = [...controller.image.brokers.values()].flatMap(({ id, endpoints, rack, fenced }): Node[] => {
    const endpoint = endpoints.find(({ name }) => name === listener.name);
    if (!endpoint || (fenced && !withFenced)) return [];
    return [{ nodeId: id, host: endpoint.host, port: endpoint.port, rack, isFenced: fenced }];
  });
  // Clients drop a response without brokers.
  return nodes.length > 0 ? nodes : [self];
}

/** Returns the broker to which a client is to send its admin requests, although any broker would take them. */
export function controllerAmong(nodes: readonly Node[], { controller, config }: BrokerContext): number {
  const serving = nodes.filter(({ isFenced }) => !isFenced).map(({ nodeId }) => nodeId);
  return [controller.cluster?.controllerId, config.nodeId].find((id) => serving.includes(id ?? -1)) ?? serving[0] ?? -1;
}

/** A rejection tells the client where the new leader is, which saves it a request for metadata. */
export function endpointsOf(leaderIds: Iterable<number>, { listener }: Call, { config, replicas }: BrokerContext) {
  return [...new Set(leaderIds)].flatMap((nodeId) => {
    const isOwn = nodeId === config.nodeId;
    const at = isOwn
      ? { ...listener, rack: config.rack }
      : replicas.replication?.link.endpointOf(nodeId, listener.name);
    return at ? [{ nodeId, host: at.host, port: at.port, rack: at.rack }] : [];
  });
}
