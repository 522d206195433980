// The console's routes on a broker. Their code loads when a page first asks.
import type { Route } from '../route.ts';
import { PAGES } from './pages.ts';

export const API = '/api/console/';
// biome-ignore format: a list
export const REPORT_NAMES = [
  'home', 'doctor', 'topic', 'partition', 'segment', 'records', 'groups', 'group', 'settings', 'preview',
] as const;
export type ReportName = (typeof REPORT_NAMES)[number];

const load = () => import('./on-broker.ts');

export const CONSOLE_ROUTES: readonly Route[] = [
  // They hold no data, but asking for the password here has the browser show its prompt once, before the page.
  ...PAGES.map((page): Route => ({ ...page, needs: 'describe' })),
  ...REPORT_NAMES.map(
    (name): Route => ({
      method: 'GET',
      path: API + name,
      needs: 'describe',
      respond: async (call) => (await load()).report(name, call),
    }),
  ),
  { method: 'GET', path: `${API}pulse`, needs: 'describe', respond: async (call) => (await load()).pulse(call) },
  { method: 'POST', path: `${API}settings`, needs: 'alter', respond: async (call) => (await load()).configure(call) },
];
