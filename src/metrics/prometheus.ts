// Prometheus's text format, version 0.0.4.
import type { BrokerContext } from '../server/context.ts';
import { FAMILIES } from './families.ts';
import type { Labels } from './family.ts';
import { Scrape } from './scrape.ts';
import { spellLabels, spellValue } from './spelling.ts';

const LINES_PER_PIECE = 2000;

/** Every metric, in pieces, so that the text is never whole in memory. */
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
