/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Splits a list into pieces of `size` items. The last may be shorter. */
export function inChunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}

export function sumOf<T>(items: readonly T[], amountOf: (item: T) => number): number {
  return items.reduce((sum, item) => sum + amountOf(item), 0);
}

export const bytesOf = (items: readonly { sizeBytes: number }[]): number => sumOf(items, (item) => item.sizeBytes);

/** Unlike `Math.max(...list)`, this takes a list of any length. */
export function maxOf<T>(items: readonly T[], amountOf: (item: T) => number, least = 0): number {
  return items.reduce((max, item) => Math.max(max, amountOf(item)), least);
}

/** Sorts by code unit, as Java does, and not by locale. */
export const inNameOrder = (a: { readonly name: string }, b: { readonly name: string }): number =>
  a.name < b.name ? -1 : 1;

/** A key whose count reaches zero leaves the map. */
export function addCount<K>(counts: Map<K, number>, key: K, change: number): void {
  const count = (counts.get(key) ?? 0) + change;
  if (count === 0) counts.delete(key);
  else counts.set(key, count);
}
