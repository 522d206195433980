import type { BatchHeader } from '../../record/header.ts';
import { EPOCH_FILE, EpochHistory, parseEpochs } from '../../storage/format/epochs.ts';
import { type Check, type PartitionContext, readSmallFile, wrongFile } from './report.ts';

/** Beyond this many changes of epoch, later ones go unchecked. */
const MAX_RUNS = 1_000_000;

/** Batches in a row that have one leader epoch. */
interface Run {
  epoch: number;
  first: number;
  last: number;
  batches: number;
}

/** Compares `leader-epoch-checkpoint` with the epochs in the batches. */
export class EpochCheck {
  readonly #runs: Run[] = [];
  readonly #check: Check;
  readonly #log: PartitionContext;

  constructor(check: Check, log: PartitionContext) {
    this.#check = check;
    this.#log = log;
  }

  /** The epoch of the latest batch that has an epoch, or 0. */
  get latestEpoch(): number {
    return this.#runs.at(-1)?.epoch ?? 0;
  }

  add({ leaderEpoch: epoch, baseOffset, lastOffset }: BatchHeader): void {
    if (epoch < 0) return;
    const [before, odd] = [this.#runs.at(-2), this.#runs.at(-1)];
    // The epoch is outside the checksum, and one batch that breaks the order must not rewrite the history.
    if (
      odd?.batches === 1 &&
      epoch >= (before?.epoch ?? 0) &&
      (odd.epoch > epoch || odd.epoch < (before?.epoch ?? 0))
    ) {
      const message = `the batch at offset ${odd.first} has leader epoch ${odd.epoch}, which is out of order. Its records are whole`;
      this.#check.findings.add({ severity: 'notice', kind: 'leader-epoch', path: this.#log.dir, message });
      this.#runs.pop();
    }
    const run = this.#runs.at(-1);
    if (run?.epoch === epoch) {
      run.last = lastOffset;
      run.batches++;
    } else if (this.#runs.length < MAX_RUNS)
      this.#runs.push({ epoch, first: baseOffset, last: lastOffset, batches: 1 });
  }

  finish(startOffset: number): void {
    const { dir, stoppedCleanly, recoveryPoint } = this.#log;
    const path = `${dir}/${EPOCH_FILE}`;
    const derived = new EpochHistory();
    for (const { epoch, first } of this.#runs) derived.begin(epoch, first);
    const report = (severity: 'problem' | 'notice', message: string): void => {
      derived.dropBefore(startOffset);
      wrongFile(this.#check, { severity, kind: 'epochs', path, message }, () => derived.format());
    };
    const bytes = readSmallFile(this.#check.disk, path);
    const entries = parseEpochs(bytes);
    if (bytes && !entries) {
      report('problem', 'the file is damaged, and Kafka would not start with it');
      return;
    }
    const from = Math.max(startOffset, entries?.[0]?.startOffset ?? 0, derived.entries[0]?.startOffset ?? 0);
    const runs = this.#runs.filter(({ last }) => last >= from);
    if (!entries?.length) {
      if (runs.length > 0) report('notice', 'the epochs of the batches are not listed');
      return;
    }
    // Both lists are in order, so one pass over each will do.
    let slot = 0;
    for (const { epoch, first, last } of runs) {
      for (const offset of [Math.max(first, from), last]) {
        while ((entries[slot + 1]?.startOffset ?? Infinity) <= offset) slot++;
        const listed = entries[slot]?.epoch ?? -1;
        // A new node starts its epochs again, and then the file has rightly forgotten the higher ones.
        if (listed === epoch || (listed < epoch && epoch > this.latestEpoch)) continue;
        const severity = stoppedCleanly || offset < recoveryPoint ? 'problem' : 'notice';
        report(severity, `it gives epoch ${listed} for offset ${offset}, whose batch has ${epoch}`);
        return;
      }
    }
  }
}
