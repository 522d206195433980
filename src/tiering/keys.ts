// The layout of a store:
//
//   CLUSTER/owners/GENERATION.DIRECTORY             who may write here; the highest generation counts
//   CLUSTER/topics/TOPIC_ID.json                    name, partition count and settings
//   CLUSTER/TOPIC_ID/PARTITION/NAME.log             a segment, byte for byte
//                              NAME.indexes         its map, indexes and producer snapshot
//                              NAME.manifest        written last and deleted first: without it the others are orphans
//                              OFFSET.start         records below the highest of these have been deleted
//
// NAME is BASE-END-EPOCH-ATTEMPT, so a segment's objects are never overwritten.
import type { Uuid } from '../platform/uuid.ts';

export const OBJECT_KINDS = ['.manifest', '.log', '.indexes'] as const;

export interface SegmentName {
  readonly name: string;
  readonly baseOffset: number;
  readonly endOffset: number;
}

const padded = (offset: number): string => String(offset).padStart(20, '0');

/** Kafka takes any text as a cluster's id. */
function clusterFolder(clusterId: string): string {
  return `${clusterId.replace(/[^\w-]/g, (unit) => `=${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)}/`;
}

export function clusterIdOf(folderName: string): string {
  return folderName.replace(/=([\da-f]{4})/g, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)));
}

export const ownersFolder = (clusterId: string): string => `${clusterFolder(clusterId)}owners/`;
export const topicsFolder = (clusterId: string): string => `${clusterFolder(clusterId)}topics/`;
export const topicKey = (clusterId: string, topicId: Uuid): string => `${topicsFolder(clusterId)}${topicId}.json`;
export const topicFolder = (clusterId: string, topicId: Uuid): string => `${clusterFolder(clusterId)}${topicId}/`;

export function partitionFolder(clusterId: string, topicId: Uuid, partition: number): string {
  return `${topicFolder(clusterId, topicId)}${partition}/`;
}

export function segmentName(baseOffset: number, endOffset: number, leaderEpoch: number, attempt: Buffer): string {
  return `${padded(baseOffset)}-${padded(endOffset)}-${Math.max(0, leaderEpoch)}-${attempt.toString('hex')}`;
}

/** For any object of a segment, or what a failed write of one left. */
export function parseSegmentName(objectName: string): SegmentName | undefined {
  const [, name, base, end] = /^((\d{20})-(\d{20})-\d+-[\da-f]+)\./.exec(objectName) ?? [];
  return name === undefined ? undefined : { name, baseOffset: Number(base), endOffset: Number(end) };
}

export const startName = (offset: number): string => `${padded(offset)}.start`;

export function parseStartName(objectName: string): number | undefined {
  return /^\d{20}\.start$/.test(objectName) ? Number(objectName.slice(0, 20)) : undefined;
}

/** Of an object that a store was writing under another name, to rename it once it was whole. */
export function isTemporary(name: string): boolean {
  return /\.[\da-f]+\.tmp$/.test(name);
}
