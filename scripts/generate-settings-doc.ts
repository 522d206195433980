// Rewrites the tables of docs/settings.md from the definitions: npx tsx scripts/generate-settings-doc.ts

import { type Definition, LONG_MAX, type Scope } from '../src/config/definition.ts';
import { BROKER_CONFIGS } from '../src/config/definitions/broker.ts';
import { GROUP_CONFIGS } from '../src/config/definitions/group.ts';
import { TOPIC_CONFIGS } from '../src/config/definitions/topic.ts';
import { code, generatedPage, table } from './generated-page.ts';

const SCOPES: Record<Scope, string> = { nowhere: 'no', broker: 'per broker', cluster: 'cluster-wide', both: 'yes' };

function shownDefault({ defaultText }: Definition): string {
  if (defaultText === null) return 'not set';
  if (defaultText === '') return 'empty';
  return defaultText === LONG_MAX ? 'MAX' : code(defaultText);
}

function configsTable<T extends Definition>(
  definitions: readonly T[],
  heading: string,
  cellOf: (row: T) => string,
): string {
  const rows = [...definitions]
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map((row) => [code(row.name), row.type, shownDefault(row), row.rule?.allows ?? '', cellOf(row), row.summary]);
  return table(['Config', 'Type', 'Default', 'Allowed', heading, 'Meaning'], rows);
}

export const PAGE = generatedPage('settings.md', import.meta.url, () => {
  const topicSettings = [...TOPIC_CONFIGS.values()];
  const twins = new Set(topicSettings.flatMap(({ synonyms }) => (synonyms.length === 1 ? synonyms : [])));
  const others = [...BROKER_CONFIGS.values()].filter(({ name }) => !twins.has(name));
  return [
    '## Topic configs',
    `MAX is ${LONG_MAX}, and means no limit. A sole broker synonym has the topic config's type, default and\n` +
      'bounds, and is dynamic (`min.insync.replicas` only cluster-wide). Where there are several, the first one set wins.',
    configsTable(topicSettings, 'Broker synonyms', ({ synonyms }) => synonyms.map(code).join(', ')),
    '## Group configs',
    'Set these with `kafka-configs.sh --alter --group ID`, also before the group exists. Where there is a broker default, the\n' +
      "broker's `min.` and `max.` configs of the same name bound the value.",
    configsTable([...GROUP_CONFIGS.values()], 'Broker default', ({ broker }) => (broker ? code(broker.usual) : '')),
    '## Other broker configs',
    configsTable(others, 'Dynamic', ({ scope }) => SCOPES[scope]),
  ];
});
