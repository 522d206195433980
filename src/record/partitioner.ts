const SEED = 0x9747b28c;
const MIX = 0x5bd1e995;

/** Austin Appleby's MurmurHash2, with Kafka's seed. */
function murmur2(key: Buffer): number {
  const tailBytes = key.length % 4;
  const tailAt = key.length - tailBytes;
  let hash = SEED ^ key.length;
  for (let at = 0; at < tailAt; at += 4) {
    const word = Math.imul(key.readInt32LE(at), MIX);
    hash = Math.imul(hash, MIX) ^ Math.imul(word ^ (word >>> 24), MIX);
  }
  if (tailBytes > 0) hash = Math.imul(hash ^ key.readUIntLE(tailAt, tailBytes), MIX);
  hash = Math.imul(hash ^ (hash >>> 13), MIX);
  return hash ^ (hash >>> 15);
}

/** Where Java's producer puts a key. */
export function partitionForKey(key: Buffer, partitionCount: number): number {
  return (murmur2(key) & 0x7fffffff) % partitionCount;
}
