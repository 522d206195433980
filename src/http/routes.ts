// The route table. It loads with the first HTTP request; a route with much code behind it should `import()` that.
import { CONSOLE_ROUTES } from './console/routes.ts';
import { METRICS_ROUTES } from './metrics-routes.ts';
import { REPORT_ROUTES } from './report-routes.ts';
import type { Route } from './route.ts';
import { STATUS_ROUTES } from './status-routes.ts';

export const ROUTES: readonly Route[] = [
  // One line for each file of routes.
  ...STATUS_ROUTES,
  ...METRICS_ROUTES,
  ...REPORT_ROUTES,
  ...CONSOLE_ROUTES,
];
