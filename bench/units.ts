export const MB = 1e6;
export const GB = 1e9;

export const formatCount = (count: number) => count.toLocaleString('en');
export const formatNumber = (value: number) => value.toLocaleString('en', { maximumSignificantDigits: 3 });

export function formatSize(bytes: number): string {
  return bytes >= GB ? `${formatNumber(bytes / GB)} GB` : `${formatNumber(bytes / MB)} MB`;
}

/** By nearest rank. */
export function percentile(samples: readonly number[], percent: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil((samples.length * percent) / 100) - 1];
}
