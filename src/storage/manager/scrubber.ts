import { messageOf } from '../../platform/errors.ts';
import type { Random } from '../../platform/random.ts';
import { recheck } from '../log/checks.ts';
import type { Log } from '../log/log.ts';
import type { Segment } from '../log/segment.ts';
import type { StoredLog } from './stored-log.ts';

/** A pass is spread evenly over its interval, in this many steps at most. */
const MAX_STEPS = 1000;
const MIN_STEP_MS = 100;

/** Reads every segment once in each interval, so that damage is found while another replica still has the records. */
export class Scrubber {
  readonly stepMs: number;
  readonly #stepShare: number;
  readonly #logs: () => StoredLog[];
  readonly #random: Random;
  /** What is left of this pass. */
  #queue: { log: Log; segment: Segment; sizeBytes: number }[] = [];
  #bytesPerStep = 0;
  #creditBytes = 0;

  constructor(intervalMs: number, logs: () => StoredLog[], random: Random) {
    this.stepMs = Math.max(MIN_STEP_MS, Math.ceil(intervalMs / MAX_STEPS));
    this.#stepShare = this.stepMs / intervalMs;
    this.#logs = logs;
    this.#random = random;
  }

  async step(): Promise<void> {
    if (this.#queue.length === 0) this.#beginPass();
    this.#creditBytes += this.#bytesPerStep;
    for (let next = this.#queue.at(-1); next && next.sizeBytes <= this.#creditBytes; next = this.#queue.at(-1)) {
      const { log, segment, sizeBytes } = next;
      this.#queue.pop();
      this.#creditBytes -= sizeBytes;
      await recheck(log, segment).catch((error: unknown) => {
        log.warn(`${segment.data.path} could not be checked: ${messageOf(error)}`);
      });
    }
  }

  /** A pass begins anywhere, so that a broker which restarts often still gets to every segment. */
  #beginPass(): void {
    const all = this.#logs().flatMap(({ servedLog: log }) => {
      return (log?.segments.all ?? []).flatMap((segment) => {
        const sizeBytes = log?.segments.sizeOf(segment);
        return log && sizeBytes ? { log, segment, sizeBytes } : [];
      });
    });
    const first = all.length > 0 ? this.#random.below(all.length) : 0;
    this.#queue = [...all.slice(first), ...all.slice(0, first)];
    this.#bytesPerStep = Math.ceil(all.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) * this.#stepShare);
    this.#creditBytes = 0;
  }
}
