import { hostname } from 'node:os';
import type { BrokerContext } from '../broker/context.ts';
import type { Listening } from '../broker/listeners.ts';
import type { LocalLogs } from '../metadata/etcd/duties.ts';
import type { Member } from '../metadata/etcd/member.ts';

function localLogs({ replicas, storage }: BrokerContext): LocalLogs {
  return {
    endOf({ id }, index) {
      // One that could not be made counts as failed. Decisions run between changes, when none is being made.
      const log = replicas.byId.get(id)?.partitions[index]?.stored?.log;
      if (!log || log.failure) return null;
      // It is being cut back to its leader's.
      if (!log.isUsable) return undefined;
      return [log.endOffset === 0 ? -1 : Math.max(0, log.epochs.epochAt(log.endOffset - 1)), log.endOffset];
    },
    isCordoned: () => storage.directories.every((directory) => storage.isCordoned(directory)),
  };
}

/** Tells the cluster where this broker listens, and that it may lead. */
export async function serveCluster(
  member: Member,
  broker: BrokerContext,
  bound: Listening['addresses'],
): Promise<void> {
  const endpoints = broker.config.listeners.map(({ name, advertisedHost, advertisedPort, tls, sasl }) => ({
    name,
    host: advertisedHost || hostname(),
    port: advertisedPort || (bound.find((address) => address.name === name)?.port ?? 0),
    securityProtocol: (sasl ? 2 : 0) + (tls ? 1 : 0),
  }));
  const { replicas } = broker;
  await member.serve(endpoints, replicas.replication?.config.listener.name ?? '', localLogs(broker));
  replicas.start();
}
