// Series and values as Prometheus writes them.
import { printable } from '../platform/logger.ts';
import type { Labels } from './family.ts';

export function spellLabels(labels: Labels): string {
  const pairs = Object.entries(labels).map(([name, value]) => {
    // The format would let other control characters through, to the terminal of whoever looks with curl.
    const lines = value.split('\n').map((line) => printable(line).replace(/["\\]/g, '\\$&'));
    return `${name}="${lines.join('\\n')}"`;
  });
  return pairs.length > 0 ? `{${pairs.join(',')}}` : '';
}

export function spellValue(value: number): string {
  return value === Infinity ? '+Inf' : String(value);
}
