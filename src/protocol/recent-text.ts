// Requests name the same few topics and clients again and again. Finding the string that was made last time is
// cheaper than making another, and the engine has already hashed it for the map lookups that follow.
import { type Uuid, ZERO_UUID } from '../platform/uuid.ts';

const SLOTS = 256;
const MAX_REMEMBERED_BYTES = 64;

const strings = new Array<string>(SLOTS).fill('');
const uuids = new Array<Uuid>(SLOTS).fill(ZERO_UUID);
const uuidBytes = new Uint8Array(SLOTS * 16);

export function textAt(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > MAX_REMEMBERED_BYTES) return bytes.toString('utf8', start, end);
  let hash = 0;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    if (byte > 127) return bytes.toString('utf8', start, end);
    hash = (hash * 31 + byte) & (SLOTS - 1);
  }
  const known = strings[hash] as string;
  if (known.length === length) {
    let same = 0;
    while (same < length && known.charCodeAt(same) === bytes[start + same]) same++;
    if (same === length) return known;
  }
  const text = bytes.toString('latin1', start, end);
  strings[hash] = text;
  return text;
}

export function uuidAt(bytes: Buffer, start: number): Uuid {
  const slot = (bytes[start + 15] as number) & (SLOTS - 1);
  let same = 0;
  while (same < 16 && uuidBytes[slot * 16 + same] === bytes[start + same]) same++;
  if (same < 16) {
    for (let index = same; index < 16; index++) uuidBytes[slot * 16 + index] = bytes[start + index] as number;
    uuids[slot] = bytes.toString('base64url', start, start + 16);
  }
  return uuids[slot] as Uuid;
}
