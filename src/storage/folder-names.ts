import type { Random } from '../platform/random.ts';

const MAX_NAME_LENGTH = 255;

export interface PartitionName {
  readonly topic: string;
  readonly partition: number;
}

/** A folder that is out of use: being deleted, not wanted by the metadata, or a copy that Kafka had not finished. */
export type FolderFate = 'delete' | 'stray' | 'future';

export function folderNameOf({ topic, partition }: PartitionName): string {
  return `${topic}-${partition}`;
}

export function parseFolderName(name: string): (PartitionName & { fate: FolderFate | undefined }) | undefined {
  const match = /^([\w.-]+)-(0|[1-9]\d{0,9})(?:\.[0-9a-f]{32}-(delete|stray|future))?$/.exec(name);
  if (!match) return undefined;
  return { topic: match[1] as string, partition: Number(match[2]), fate: match[3] as FolderFate | undefined };
}

export function fatedFolderName({ topic, partition }: PartitionName, fate: FolderFate, random: Random): string {
  const suffix = `-${partition}.${random.bytes(16).toString('hex')}-${fate}`;
  return `${topic.slice(0, MAX_NAME_LENGTH - suffix.length)}${suffix}`;
}
