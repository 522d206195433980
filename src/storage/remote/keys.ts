// The layout of a store:
//
//   CLUSTER/owners/GENERATION.DIRECTORY             who may write here; the highest generation counts
//                  store.ID                         a cluster's metadata names this, to tell its store from others
//   CLUSTER/progress/TOPIC_ID.PARTITION.json        how far it is written and uploaded, and its leader epochs
//   CLUSTER/topics/TOPIC_ID.json                    name, partition count and configs
//   CLUSTER/TOPIC_ID/PARTITION/NAME.log             a segment, byte for byte
//                              NAME.indexes         its map, indexes and producer snapshot
//                              NAME.keysN           the parts of its key summary, if its topic is compacted
//                              NAME.manifest        written last: without it the others are orphans
//                              OFFSET.start         records below the highest of these have been deleted
//
// NAME is BASE-END-EPOCH-ATTEMPT, so a segment's records are never overwritten. ATTEMPT is 12 random hex digits, and
// then 12 for the topic's generation. Names from before there were generations lack those.

import { asBuffer } from '../../platform/bytes.ts';
import { crc32c } from '../../platform/crc32c.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Random } from '../../platform/random.ts';
import type { Uuid } from '../../platform/uuid.ts';

export const OBJECT_KINDS = ['.manifest', '.log', '.indexes'] as const;

export const keySummaryKind = (index: number): string => `.keys${index}`;

export interface SegmentName {
  readonly name: string;
  readonly baseOffset: number;
  readonly endOffset: number;
}

const padded = (offset: number): string => String(offset).padStart(20, '0');

/** Kafka takes any text as a cluster's id, even none, which is written as a lone `=`. */
export function clusterPrefix(clusterId: string): string {
  return `${clusterId.replace(/[^\w-]/g, (unit) => `=${unit.charCodeAt(0).toString(16).padStart(4, '0')}`) || '='}/`;
}

export function clusterIdOf(name: string): string {
  if (name === '=') return '';
  return name.replace(/=([\da-f]{4})/g, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)));
}

export const ownersPrefix = (clusterId: string): string => `${clusterPrefix(clusterId)}owners/`;
export const topicsPrefix = (clusterId: string): string => `${clusterPrefix(clusterId)}topics/`;
export const topicKey = (clusterId: string, topicId: Uuid): string => `${topicsPrefix(clusterId)}${topicId}.json`;
export const topicPrefix = (clusterId: string, topicId: Uuid): string => `${clusterPrefix(clusterId)}${topicId}/`;

export function partitionPrefix(clusterId: string, topicId: Uuid, partition: number): string {
  return `${topicPrefix(clusterId, topicId)}${partition}/`;
}

export const progressPrefix = (clusterId: string): string => `${clusterPrefix(clusterId)}progress/`;

/** Takes a `partitionPrefix`. */
export function progressKey(prefix: string): string {
  const [cluster, topicId, partition] = prefix.split('/');
  return `${cluster}/progress/${topicId}.${partition}.json`;
}

export function segmentName(
  { baseOffset, endOffset }: Omit<SegmentName, 'name'>,
  leaderEpoch: number,
  generation: number,
  random: Random,
): string {
  const attempt = random.bytes(6).toString('hex') + generation.toString(16).padStart(12, '0');
  return `${padded(baseOffset)}-${padded(endOffset)}-${Math.max(0, leaderEpoch)}-${attempt}`;
}

export function generationIn(name: string): number | undefined {
  const digits = /-[\da-f]{12}([\da-f]{12})$/.exec(name)?.[1];
  return digits === undefined ? undefined : Number.parseInt(digits, 16);
}

/** Whether the segment was uploaded before an order to delete the topic's remote part. */
export const isBefore = (generation: number, name: string): boolean => (generationIn(name) ?? Infinity) < generation;

/** The epoch of the leader that uploaded the segment. */
export const leaderEpochIn = (name: string): number => Number(name.split('-')[2]);

/** Takes the name of any object of a segment, also one that a failed write left. */
export function parseSegmentName(objectName: string): SegmentName | undefined {
  const [, name, base, end] = /^((\d{20})-(\d{20})-\d+-[\da-f]+)\./.exec(objectName) ?? [];
  return name === undefined ? undefined : { name, baseOffset: Number(base), endOffset: Number(end) };
}

export const startName = (offset: number): string => `${padded(offset)}.start`;

export function parseStartName(objectName: string): number | undefined {
  return /^\d{20}\.start$/.test(objectName) ? Number(objectName.slice(0, 20)) : undefined;
}

/** A store that cannot write atomically uses such a name until the object is whole. */
export function isTemporary(name: string): boolean {
  return /\.[\da-f]+\.tmp$/.test(name);
}

// Manifests and Klamm's other small files about the remote tier are JSON: {"version":1,"crc32c":N,"content":...},
// where N covers the content as it is printed.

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
