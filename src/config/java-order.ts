const MIN_BUCKETS = 16;
const LOAD_FACTOR = 0.75;

function hashOf(name: string): number {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (Math.imul(hash, 31) + name.charCodeAt(at)) | 0;
  return hash ^ (hash >>> 16);
}

/** Sorts names as a Java hash table would iterate over them, because Kafka's tools print some lists unsorted. */
export function inJavaOrder(names: readonly string[], minBuckets: number = MIN_BUCKETS): string[] {
  let buckets = minBuckets;
  while (names.length > buckets * LOAD_FACTOR) buckets *= 2;
  return names
    .map((name) => ({ name, bucket: hashOf(name) & (buckets - 1) }))
    .sort((a, b) => a.bucket - b.bucket)
    .map(({ name }) => name);
}
