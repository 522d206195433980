import type { MetricValue } from '../../metrics/query.ts';
import { spellLabels, spellValue } from '../../metrics/spelling.ts';
import { callForJson, findBrokerHttp } from './broker-http.ts';
import type { ConnectFlags } from './flags.ts';
import { type Column, formatTable, printJson, printLines } from './output.ts';

interface MetricsFlags extends ConnectFlags {
  json?: boolean;
  value?: boolean;
}

const shown = ({ value }: MetricValue): string => spellValue(value ?? Infinity);

const VALUE: Column<MetricValue> = { title: 'VALUE', cell: shown };
const BY_METRIC: Column<MetricValue>[] = [
  { title: 'METRIC', cell: ({ name, labels }) => name + spellLabels(labels) },
  VALUE,
];
const BY_BEAN: Column<MetricValue>[] = [
  { title: 'BEAN', cell: ({ bean }) => bean ?? '' },
  { title: 'ATTRIBUTE', cell: ({ attribute }) => attribute ?? '' },
  VALUE,
];

export async function metrics(names: readonly string[], flags: MetricsFlags): Promise<void> {
  const target = await findBrokerHttp(flags);
  const values = await callForJson<MetricValue[]>(target, '/api/metrics', { query: { name: names } });
  if (flags.json) return printJson(values);
  if (flags.value) return printLines(values.map(shown));
  const asksForBeans = names.length > 0 && names.every((name) => name.includes(':'));
  return printLines(formatTable(asksForBeans ? BY_BEAN : BY_METRIC, values));
}
