import type { Random } from '../../platform/random.ts';

const MAX_NAME_LENGTH = 255;

export interface PartitionName {
  readonly topic: string;
  readonly partition: number;
}

/** A directory that is out of use: being deleted, not wanted by the metadata, or a copy that Kafka had not finished. */
export type DirFate = 'delete' | 'stray' | 'future';

export function dirNameOf({ topic, partition }: PartitionName): string {
  return `${topic}-${partition}`;
}

export function parseDirName(name: string): (PartitionName & { fate: DirFate | undefined }) | undefined {
  const match = /^([\w.-]+)-(0|[1-9]\d{0,9})(?:\.[0-9a-f]{32}-(delete|stray|future))?$/.exec(name);
  if (!match) return undefined;
  return { topic: match[1] as string, partition: Number(match[2]), fate: match[3] as DirFate | undefined };
}

export function fatedDirName({ topic, partition }: PartitionName, fate: DirFate, random: Random): string {
  const suffix = `-${partition}.${random.bytes(16).toString('hex')}-${fate}`;
  return `${topic.slice(0, MAX_NAME_LENGTH - suffix.length)}${suffix}`;
}
