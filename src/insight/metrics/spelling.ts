// Series and values as Prometheus writes them.
import type { Labels } from './family.ts';

export function spellLabels(labels: Labels): string {
  const pairs = Object.entries(labels).map(([name, value]) => {
    return `${name}="${value.replace(/["\\\n]/g, (character) => (character === '\n' ? '\\n' : `\\${character}`))}"`;
  });
  return pairs.length > 0 ? `{${pairs.join(',')}}` : '';
}

export function spellSeries(name: string, labels: Labels): string {
  return name + spellLabels(labels);
}

export function spellValue(value: number): string {
  return value === Infinity ? '+Inf' : String(value);
}
