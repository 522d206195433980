const MIN_BUCKETS = 16;
const LOAD_FACTOR = 0.75;

export function javaHashOf(text: string): number {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) | 0;
  return hash;
}

/** Sorts names as a Java hash table would iterate over them, because Kafka's tools print some lists unsorted. */
export function inJavaOrder(names: readonly string[], minBuckets: number = MIN_BUCKETS): string[] {
  let buckets = minBuckets;
  while (names.length > buckets * LOAD_FACTOR) buckets *= 2;
  const bucketOf = (hash: number): number => (hash ^ (hash >>> 16)) & (buckets - 1);
  return names.toSorted((a, b) => bucketOf(javaHashOf(a)) - bucketOf(javaHashOf(b)));
}
