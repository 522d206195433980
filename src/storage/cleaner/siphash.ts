// SipHash-1-3 with 128 bits of output. The key is new for each pass and no hash is ever shown, so the variant that
// guards Rust's and Python's tables is enough. Each 64-bit word is two locals, `h` and `l`, and the round appears
// once, in one loop, so that the engine keeps them in registers and nothing is allocated.

/** `key` and `digest` are four little-endian words each. */
export function sipHash128(
  key: Int32Array,
  bytes: Uint8Array,
  start: number,
  length: number,
  digest: Int32Array,
): void {
  let v0l = (key[0] as number) ^ 0x70736575;
  let v0h = (key[1] as number) ^ 0x736f6d65;
  let v1l = (key[2] as number) ^ 0x6e646f6d ^ 0xee;
  let v1h = (key[3] as number) ^ 0x646f7261;
  let v2l = (key[0] as number) ^ 0x6e657261;
  let v2h = (key[1] as number) ^ 0x6c796765;
  let v3l = (key[2] as number) ^ 0x79746573;
  let v3h = (key[3] as number) ^ 0x74656462;
  let low = 0;
  const end = start + length;
  // A round for each 8 bytes and for the rest, then three for each half of the digest.
  const messageRounds = (length >>> 3) + 1;
  for (let round = 0; round < messageRounds + 6; round++) {
    let messageLow = 0;
    let messageHigh = 0;
    if (round < messageRounds) {
      const at = start + 8 * round;
      messageLow = wordAt(bytes, at, end);
      messageHigh = wordAt(bytes, at + 4, end) | (round === messageRounds - 1 ? length << 24 : 0);
      v3l ^= messageLow;
      v3h ^= messageHigh;
    } else if (round === messageRounds) {
      v2l ^= 0xee;
    } else if (round === messageRounds + 3) {
      digest[0] = v0l ^ v1l ^ v2l ^ v3l;
      digest[1] = v0h ^ v1h ^ v2h ^ v3h;
      v1l ^= 0xdd;
    }
    // v0 += v1; v1 = rotl(v1, 13) ^ v0; v0 = rotl(v0, 32)
    low = (v0l + v1l) | 0;
    v0h = (v0h + v1h + +(low >>> 0 < v0l >>> 0)) | 0;
    v0l = low;
    low = (v1l << 13) | (v1h >>> 19);
    v1h = ((v1h << 13) | (v1l >>> 19)) ^ v0h;
    v1l = low ^ v0l;
    low = v0h;
    v0h = v0l;
    v0l = low;
    // v2 += v3; v3 = rotl(v3, 16) ^ v2
    low = (v2l + v3l) | 0;
    v2h = (v2h + v3h + +(low >>> 0 < v2l >>> 0)) | 0;
    v2l = low;
    low = (v3l << 16) | (v3h >>> 16);
    v3h = ((v3h << 16) | (v3l >>> 16)) ^ v2h;
    v3l = low ^ v2l;
    // v0 += v3; v3 = rotl(v3, 21) ^ v0
    low = (v0l + v3l) | 0;
    v0h = (v0h + v3h + +(low >>> 0 < v0l >>> 0)) | 0;
    v0l = low;
    low = (v3l << 21) | (v3h >>> 11);
    v3h = ((v3h << 21) | (v3l >>> 11)) ^ v0h;
    v3l = low ^ v0l;
    // v2 += v1; v1 = rotl(v1, 17) ^ v2; v2 = rotl(v2, 32)
    low = (v2l + v1l) | 0;
    v2h = (v2h + v1h + +(low >>> 0 < v2l >>> 0)) | 0;
    v2l = low;
    low = (v1l << 17) | (v1h >>> 15);
    v1h = ((v1h << 17) | (v1l >>> 15)) ^ v2h;
    v1l = low ^ v2l;
    low = v2h;
    v2h = v2l;
    v2l = low;
    v0l ^= messageLow;
    v0h ^= messageHigh;
  }
  digest[2] = v0l ^ v1l ^ v2l ^ v3l;
  digest[3] = v0h ^ v1h ^ v2h ^ v3h;
}

/** Little-endian, with zeros from `end` on. */
function wordAt(bytes: Uint8Array, at: number, end: number): number {
  if (at + 4 <= end) {
    const lowHalf = (bytes[at] as number) | ((bytes[at + 1] as number) << 8);
    return lowHalf | ((bytes[at + 2] as number) << 16) | ((bytes[at + 3] as number) << 24);
  }
  let word = 0;
  for (let next = end - 1; next >= at; next--) word = (word << 8) | (bytes[next] as number);
  return word;
}
