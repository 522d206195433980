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
