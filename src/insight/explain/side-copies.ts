/** Records that lie outside any log, where retention, compaction and DeleteRecords do not reach them. */
export interface SideCopyReport {
  readonly kind: 'set-aside' | 'original' | 'stray' | 'remote-copy' | 'old-versions';
  /** Null if the copy is of no one topic. */
  readonly topic: string | null;
  readonly partition: number | null;
  /** A path, or a place in the remote store. */
  readonly location: string;
  /** Null if it is not known. */
  readonly sizeBytes: number | null;
  /** Its offsets begin at the first and lie below the second. Each is null if it is not known. */
  readonly baseOffset: number | null;
  readonly endOffset: number | null;
  /** What a running broker does with it at its next check. */
  readonly action: 'keep' | 'delete';
  /** A stable word for programs. */
  readonly reason: string;
  /** Why it stays, or when it goes, in full sentences. */
  readonly why: string;
}

/** One report lists no more copies than this, the largest first. */
const MAX_SIDE_COPY_ROWS = 1000;

export interface SideCopies {
  readonly count: number;
  /** Of all whose size is known, listed or not. */
  readonly sizeBytes: number;
  readonly listed: readonly SideCopyReport[];
}

export function summariseSideCopies(copies: readonly SideCopyReport[]): SideCopies {
  return {
    count: copies.length,
    sizeBytes: copies.reduce((sum, { sizeBytes }) => sum + (sizeBytes ?? 0), 0),
    listed: copies.toSorted((a, b) => (b.sizeBytes ?? 0) - (a.sizeBytes ?? 0)).slice(0, MAX_SIDE_COPY_ROWS),
  };
}
