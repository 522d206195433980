import { resolve } from 'node:path';
import type { Listener } from '../config/broker-config.ts';
import { addressText, isWildcard } from '../config/hosts.ts';
import type { Route } from './route.ts';

export interface BrokerIdentity {
  clusterId: string;
  nodeId: number;
  directories: string[];
  /** Where a command on this machine reaches it. Absent if it took any free port. */
  bootstrapServer?: string;
}

function addressOf(listeners: readonly Listener[]): Pick<BrokerIdentity, 'bootstrapServer'> {
  const { host = '', port = 0 } = listeners.find(({ tls, sasl }) => !tls && !sasl) ?? listeners[0] ?? {};
  return port === 0 ? {} : { bootstrapServer: addressText({ host: isWildcard(host) ? 'localhost' : host, port }) };
}

export const STATUS_ROUTES: readonly Route[] = [
  // The server answers 503 for every route while the broker starts or stops.
  { method: 'GET', path: '/ready', needs: 'nothing', respond: () => ({ status: 'ready' }) },
  {
    method: 'GET',
    path: '/api/broker',
    needs: 'describe',
    respond: ({ broker: { clusterId, config } }): BrokerIdentity => ({
      clusterId,
      nodeId: config.nodeId,
      directories: [...new Set([config.metadataLogDir, ...config.storage.logDirs].map((path) => resolve(path)))],
      ...addressOf(config.listeners),
    }),
  },
];
