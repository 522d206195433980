// Manifests and Klamm's other small files about the remote tier are JSON: {"version":1,"crc32c":N,"content":...},
// where N covers the content as it is printed.
import { asBuffer } from '../../platform/bytes.ts';
import { crc32c } from '../../platform/crc32c.ts';
import { KlammError } from '../../platform/errors.ts';

const VERSION = 1;

export function checksumOf(bytes: Uint8Array): number {
  return crc32c(bytes, 0, bytes.length) >>> 0;
}

export function encodeDocument(content: unknown): Buffer {
  const text = JSON.stringify(content);
  return Buffer.from(`{"version":${VERSION},"crc32c":${checksumOf(Buffer.from(text))},"content":${text}}\n`);
}

function parse(bytes: Uint8Array): { version?: unknown; crc32c?: unknown; content?: unknown } {
  try {
    return JSON.parse(asBuffer(bytes).toString()) ?? {};
  } catch {
    return {};
  }
}

/** Gives undefined for a missing or damaged document. A newer format is rejected, so that nothing acts on a guess. */
export function decodeDocument<Content>(bytes: Uint8Array | undefined, place: string): Content | undefined {
  const { version, crc32c: checksum, content = null } = bytes ? parse(bytes) : {};
  if (typeof version === 'number' && version > VERSION) {
    const message = `${place} has format ${version}, and this Klamm reads format ${VERSION}. Use a newer Klamm.`;
    throw new KlammError('KLAMM_NEWER_FORMAT', message);
  }
  return checksum === checksumOf(Buffer.from(JSON.stringify(content))) ? (content as Content) : undefined;
}
