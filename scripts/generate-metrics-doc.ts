// Rewrites the table of docs/metrics.md from the families: npx tsx scripts/generate-metrics-doc.ts

import { FAMILIES } from '../src/metrics/families.ts';
import { code, generatedPage, table } from './generated-page.ts';

export const PAGE = generatedPage('metrics.md', import.meta.url, () => {
  const rows = FAMILIES.map(({ name, jmx, help }) => [code(name), jmx ? code(jmx.bean) : '', help]);
  return [table(['Metric', 'JMX name', 'Meaning'], rows)];
});
