// The route table. It loads with the first HTTP request; a route with much code behind it should `import()` that.
import { resolve } from 'node:path';
import { addressText, isWildcard } from '../config/hosts.ts';
import type { Listener } from '../config/listeners.ts';
import { API, PAGES, REPORT_NAMES } from './console/pages.ts';
import { REPORT_ROUTES } from './report-routes.ts';
import { Content, type Route } from './route.ts';

export interface BrokerIdentity {
  clusterId: string;
  nodeId: number;
  directories: string[];
  /** A command on this machine reaches the broker here. It is absent if the broker took any free port. */
  bootstrapServer?: string;
}

function addressOf(listeners: readonly Listener[]): Pick<BrokerIdentity, 'bootstrapServer'> {
  const { host = '', port = 0 } = listeners.find(({ tls, sasl }) => !tls && !sasl) ?? listeners[0] ?? {};
  return port === 0 ? {} : { bootstrapServer: addressText({ host: isWildcard(host) ? 'localhost' : host, port }) };
}

const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';

const STATUS_ROUTES: readonly Route[] = [
  // The server responds with 503 on every route while the broker starts or stops.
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
  {
    method: 'GET',
    path: '/metrics',
    needs: 'describe',
    async respond({ broker }) {
      const { renderMetrics } = await import('../metrics/families.ts');
      return new Content(PROMETHEUS_TEXT, renderMetrics(broker));
    },
  },
  {
    method: 'GET',
    path: '/api/metrics',
    needs: 'describe',
    async respond({ broker, query }) {
      const { queryMetrics } = await import('../metrics/query.ts');
      return queryMetrics(broker, query.getAll('name'));
    },
  },
];

/** The console's code loads when a page first asks. */
const load = () => import('./console/on-broker.ts');

export const CONSOLE_ROUTES: readonly Route[] = [
  // The pages hold no data, but asking for the password here makes the browser prompt once, before the page shows.
  ...PAGES.map((page): Route => ({ ...page, needs: 'describe' })),
  ...REPORT_NAMES.map(
    (name): Route => ({
      method: 'GET',
      path: API + name,
      needs: 'describe',
      respond: async (call) => (await load()).report(name, call),
    }),
  ),
  ...(['pulse', 'brokers', 'history'] as const).map(
    (name): Route => ({
      method: 'GET',
      path: API + name,
      needs: 'describe',
      respond: async (call) => (await load())[name](call),
    }),
  ),
  { method: 'POST', path: `${API}settings`, needs: 'alter', respond: async (call) => (await load()).configure(call) },
];

export const ROUTES: readonly Route[] = [...STATUS_ROUTES, ...REPORT_ROUTES, ...CONSOLE_ROUTES];
