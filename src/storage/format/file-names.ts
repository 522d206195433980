import type { Random } from '../../platform/random.ts';

const MAX_NAME_LENGTH = 255;

export interface PartitionName {
  readonly topic: string;
  readonly partition: number;
}

/** A directory that is out of use: being deleted, not wanted by the metadata, or a copy that Kafka had not finished. */
type DirFate = 'delete' | 'stray' | 'future';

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

export const SEGMENT_KINDS = ['.log', '.index', '.timeindex', '.txnindex'] as const;
export type FileKind = (typeof SEGMENT_KINDS)[number] | '.snapshot';

/** `.cleaned` is being written, `.swap` is whole and replaces older segments, and `.deleted` waits for its delay. */
export type FileStage = '' | '.cleaned' | '.swap' | '.deleted';

export function pathOf(dir: string, offset: number, kind: FileKind, stage: FileStage = ''): string {
  return `${dir}/${String(offset).padStart(20, '0')}${kind}${stage}`;
}

export interface LogFileName {
  offset: number;
  kind: FileKind;
  stage: FileStage;
}

export function parseFileName(name: string): LogFileName | undefined {
  const match = /^(\d{20})(\.log|\.index|\.timeindex|\.txnindex|\.snapshot)(\.cleaned|\.swap|\.deleted|)$/.exec(name);
  return match ? { offset: Number(match[1]), kind: match[2] as FileKind, stage: match[3] as FileStage } : undefined;
}

// An empty `BASE.unflushed.deleted` stands beside a segment from its roll to its sync. A loss of power can take such a
// segment's last batches and leave the next segment, which looks just like the gap that the cleaner leaves. The mark is
// made before the next segment and goes before any cleaning, so recovery can tell them apart.
//
// The suffix has Kafka remove it. Kafka cleans such a segment, or builds on its gap, and the mark would then lie.

export const UNFLUSHED_MARK = /^\d{20}\.unflushed\.deleted$/;

export function unflushedMarkOf(dir: string, baseOffset: number): string {
  return `${dir}/${String(baseOffset).padStart(20, '0')}.unflushed.deleted`;
}

/** A remote segment is rewritten into such a file. The suffix has Kafka remove one that a kill has left. */
export function scratchPathOf(dir: string, random: Random): string {
  return `${dir}/rewrite-${random.bytes(8).toString('hex')}.deleted`;
}

/** This file is in a `-future` directory that Klamm has made, which is then a whole copy. */
export const MOVED_MARK = 'klamm-moved';
