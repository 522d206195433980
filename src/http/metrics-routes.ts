import { Content, type Route } from './route.ts';

const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';

export const METRICS_ROUTES: readonly Route[] = [
  {
    method: 'GET',
    path: '/metrics',
    needs: 'describe',
    async respond({ broker }) {
      const { renderMetrics } = await import('../metrics/prometheus.ts');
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
