// Rewrites the table of docs/compatibility.md from the handlers: npx tsx scripts/generate-api-doc.ts

import { API_TABLE } from '../src/server/api-table.ts';
import { generatedPage, table } from './generated-page.ts';

export const PAGE = generatedPage('compatibility.md', import.meta.url, () => {
  const apis = [...API_TABLE.values()].flatMap(({ api }) => (api.isOwn ? [] : api)).sort((a, b) => a.key - b.key);
  const rows = apis.map(({ key, name, minVersion, maxVersion }) => {
    return [`${key}`, name, minVersion === maxVersion ? `${minVersion}` : `${minVersion} to ${maxVersion}`];
  });
  return [table(['Key', 'Request', 'Versions'], rows)];
});
