import { hostname } from 'node:os';
import type { BrokerContext } from '../broker/context.ts';
import type { Listening } from '../broker/listeners.ts';
import type { LocalLogs } from '../metadata/etcd/duties.ts';
import type { Member } from '../metadata/etcd/member.ts';

function localLogs({ replicas, storage }: BrokerContext): LocalLogs {
  return {
    endOf({ id }, index) {
      const stored = replicas.byId.get(id)?.partitions[index]?.stored;
      if (!stored) return undefined;
      const { log } = stored;
      if (!log?.isUsable) return null;
      return [log.endOffset === 0 ? -1 : Math.max(0, log.epochs.epochAt(log.endOffset - 1)), log.endOffset];
    },
    isCordoned: () => storage.directories.every((directory) => storage.isCordoned(directory)),
  };
}

/** Tells the cluster where this broker listens, and that it may lead. */
export function serveCluster(member: Member, broker: BrokerContext, bound: Listening['addresses']): Promise<void> {
  const endpoints = broker.config.listeners.map(({ name, advertisedHost, advertisedPort, tls, sasl }) => ({
    name,
    host: advertisedHost || hostname(),
    port: advertisedPort || (bound.find((address) => address.name === name)?.port ?? 0),
    securityProtocol: (sasl ? 2 : 0) + (tls ? 1 : 0),
  }));
  return member.serve(endpoints, endpoints[0]?.name ?? '', localLogs(broker));
}
