import type { Boundary } from '../../scan/bounds.ts';

export interface CheckedRange {
  position: number;
  to: Boundary;
}

/** The parts of a segment that have been checked. Those that touch are merged, so one reader makes one range. */
export class CheckedRanges {
  #ranges: CheckedRange[] = [];

  /** The one that holds `position`, or ends there. */
  at(position: number): CheckedRange | undefined {
    return this.#ranges.find((range) => range.position <= position && position <= range.to.position);
  }

  add(position: number, to: Boundary): void {
    if (to.position < position) return;
    const merged = { position, to };
    this.#ranges = this.#ranges.filter((range) => {
      if (range.position > to.position || range.to.position < position) return true;
      merged.position = Math.min(merged.position, range.position);
      if (range.to.position > merged.to.position) merged.to = range.to;
      return false;
    });
    this.#ranges.push(merged);
  }
}
