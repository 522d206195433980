import { printable } from '../../platform/logger.ts';

/** Also the wait before the first line, so that quick work shows none. */
const REDRAW_MS = 250;
const CLEAR_LINE = '\r\u001b[K';

export interface Progress {
  /** Cheap enough to call for every batch. `total` may be an estimate, or unknown. */
  update(done: number, total?: number): void;
  /** Takes the line away. Call it before printing anything else; a later `update` brings the line back. */
  clear(): void;
}

/** One line on standard error, if that is a terminal. `format` spells an amount, as `formatBytes` does. */
export function showProgress(label: string, format: (amount: number) => string = String): Progress {
  const { stderr } = process;
  let drawnAtMs = performance.now();
  let isDrawn = false;
  return {
    update(done, total) {
      if (!stderr.isTTY || performance.now() - drawnAtMs < REDRAW_MS) return;
      drawnAtMs = performance.now();
      const share = total ? ` of ${format(total)} (${Math.min(100, Math.floor((100 * done) / total))}%)` : '';
      stderr.write(CLEAR_LINE + printable(`${label}: ${format(done)}${share}`).slice(0, (stderr.columns || 80) - 1));
      isDrawn = true;
    },
    clear() {
      if (isDrawn) stderr.write(CLEAR_LINE);
      isDrawn = false;
    },
  };
}
