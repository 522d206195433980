// The console's paths. The build puts its files beside the bundle, and each is read when it is asked for.

import { fileURLToPath } from 'node:url';
import { readRegularFile } from '../../platform/disk/user-file.ts';
import { Content } from '../route.ts';

export const API = '/api/console/';
// biome-ignore format: a list
export const REPORT_NAMES = [
  'home', 'doctor', 'topic', 'partition', 'segment', 'layout', 'records', 'search', 'groups', 'group', 'settings',
  'preview',
] as const;
export type ReportName = (typeof REPORT_NAMES)[number];

const MAX_FILE_BYTES = 1024 * 1024;

const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/console/app.js', 'app.js', 'text/javascript'],
  ['/console/app.css', 'app.css', 'text/css'],
  ['/console/icon.svg', 'icon.svg', 'image/svg+xml'],
] as const;

export const PAGES = FILES.map(([path, name, type]) => ({
  method: 'GET' as const,
  path,
  respond(): Content {
    const file = fileURLToPath(new URL(`./console/${name}`, import.meta.url));
    return new Content(`${type}; charset=utf-8`, readRegularFile(file, MAX_FILE_BYTES));
  },
}));
