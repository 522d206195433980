import { resolve } from 'node:path';
import type { Route } from './route.ts';

export interface BrokerIdentity {
  clusterId: string;
  nodeId: number;
  directories: string[];
}

export const STATUS_ROUTES: readonly Route[] = [
  // The server answers 503 for every route while the broker starts or stops.
  { method: 'GET', path: '/ready', needs: 'nothing', answer: () => ({ status: 'ready' }) },
  {
    method: 'GET',
    path: '/api/broker',
    needs: 'describe',
    answer: ({ broker: { clusterId, config } }): BrokerIdentity => ({
      clusterId,
      nodeId: config.nodeId,
      directories: [...new Set([config.metadataLogDir, ...config.storage.logDirs].map((path) => resolve(path)))],
    }),
  },
];
