import { formatCheckpoint, parseCheckpoint } from './checkpoint-format.ts';

export const EPOCH_FILE = 'leader-epoch-checkpoint';

export interface EpochStart {
  epoch: number;
  startOffset: number;
}

/** Undefined if the file is missing or damaged. */
export function parseEpochs(bytes: Buffer | undefined): EpochStart[] | undefined {
  const rows = bytes && parseCheckpoint(bytes, /^(\d{1,10})\s+(\d{1,16})$/);
  const entries = rows?.map(([epoch, startOffset]) => ({ epoch: Number(epoch), startOffset: Number(startOffset) }));
  const isSorted = entries?.every((entry, index) => {
    const previous = entries[index - 1];
    return !previous || (previous.epoch < entry.epoch && previous.startOffset <= entry.startOffset);
  });
  return isSorted ? entries : undefined;
}

/** The offset at which each leader epoch of a log began. */
export class EpochHistory {
  entries: EpochStart[];

  constructor(entries: EpochStart[] = []) {
    this.entries = entries;
  }

  get latestEpoch(): number {
    return this.entries.at(-1)?.epoch ?? -1;
  }

  /** An earlier epoch that got no records is dropped. */
  begin(epoch: number, startOffset: number): void {
    if (epoch === this.latestEpoch) return;
    this.entries = this.entries.filter((entry) => entry.epoch < epoch && entry.startOffset < startOffset);
    this.entries.push({ epoch, startOffset });
  }

  dropBefore(logStartOffset: number): void {
    const index = this.entries.findLastIndex((entry) => entry.startOffset <= logStartOffset);
    const first = this.entries[index];
    if (first) this.entries = [{ epoch: first.epoch, startOffset: logStartOffset }, ...this.entries.slice(index + 1)];
  }

  dropAfter(logEndOffset: number): void {
    this.entries = this.entries.filter((entry) => entry.startOffset <= logEndOffset);
  }

  /** Returns whether any epoch began at or after `offset`. */
  dropFrom(offset: number): boolean {
    const { length } = this.entries;
    this.dropAfter(offset - 1);
    return this.entries.length < length;
  }

  epochAt(offset: number): number {
    return this.entries.findLast((entry) => entry.startOffset <= offset)?.epoch ?? -1;
  }

  /** The greatest known epoch that is at most `epoch`, and the offset at which it ended. */
  endOf(epoch: number, logEndOffset: number): { epoch: number; endOffset: number } | undefined {
    if (epoch === -1) return undefined;
    if (epoch === this.latestEpoch) return { epoch, endOffset: logEndOffset };
    const index = this.entries.findIndex((entry) => entry.epoch > epoch);
    const successor = this.entries[index];
    return successor && { epoch: this.entries[index - 1]?.epoch ?? epoch, endOffset: successor.startOffset };
  }

  format(): string {
    return formatCheckpoint(this.entries.map((entry) => [entry.epoch, entry.startOffset]));
  }
}
