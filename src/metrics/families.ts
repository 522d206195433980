import type { BrokerContext } from '../server/context.ts';
import { BACKUP_FAMILIES } from './backups.ts';
import { BROKER_FAMILIES, PROCESS_FAMILIES } from './broker.ts';
import { type Family, type Labels, Scrape } from './family.ts';
import { GROUP_FAMILIES } from './groups.ts';
import { MIRROR_FAMILIES } from './mirrors.ts';
import { spellLabels, spellValue } from './spelling.ts';
import { ACTIVITY_FAMILIES, CLEANER_FAMILIES, DIRECTORY_FAMILIES, PARTITION_FAMILIES } from './storage.ts';
import { TIERING_FAMILIES, TRAFFIC_FAMILIES } from './traffic.ts';

/** Every metric. After a change, run scripts/generate-metrics-doc.ts. */
export const FAMILIES: readonly Family[] = [
  ...PARTITION_FAMILIES,
  ...ACTIVITY_FAMILIES,
  ...CLEANER_FAMILIES,
  ...DIRECTORY_FAMILIES,
  ...TRAFFIC_FAMILIES,
  ...TIERING_FAMILIES,
  ...BACKUP_FAMILIES,
  ...BROKER_FAMILIES,
  ...GROUP_FAMILIES,
  ...MIRROR_FAMILIES,
  ...PROCESS_FAMILIES,
];

const LINES_PER_PIECE = 2000;

/** Every metric in Prometheus's text format 0.0.4. It comes in pieces, so that the text is never whole in memory. */
export async function* renderMetrics(broker: BrokerContext): AsyncGenerator<string> {
  const scrape = new Scrape(broker);
  // Families share their label objects.
  const spelled = new Map<Labels, string>();
  let [piece, lines] = ['', 0];
  for (const { name, type, help, collect } of FAMILIES) {
    piece += `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`;
    for (const [labels, value] of await collect(scrape)) {
      if (!spelled.has(labels)) spelled.set(labels, spellLabels(labels));
      piece += `${name}${spelled.get(labels)} ${spellValue(value)}\n`;
      if (++lines % LINES_PER_PIECE !== 0) continue;
      yield piece;
      piece = '';
    }
  }
  yield piece;
}
