// Replays the producers, and compares the snapshots and the transaction indexes with them. Those files also know of
// batches that retention and compaction have removed, so they are wrong only if they deny what is there.

import type { Marker } from '../../record/control.ts';
import type { BatchHeader } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { type AbortedTransaction, decodeAborted, encodeAborted } from '../../storage/format/index-format.ts';
import { decodeSnapshot, encodeSnapshot, type Producer } from '../../storage/format/producer-snapshot.ts';
import { ProducerStateManager } from '../../storage/scan/producers.ts';
import { type Check, type PartitionContext, readSmallFile, wrongFile } from './report.ts';

export class ProducerCheck {
  producers: ProducerStateManager = new ProducerStateManager();
  /** Cleared at the first batch that is lost, since the replay then knows less than the files do. */
  isComplete = true;
  /** The offset of the newest snapshot that is whole, or -1. */
  newestSnapshot = -1;
  readonly #check: Check;
  readonly #log: PartitionContext;
  /** The offsets of the snapshots that are not yet reached, with the lowest last. */
  readonly #snapshots: number[];
  /** Each producer's offset after its latest marker. */
  #endings = new Map<number, number>();
  #listed = new Map<number, AbortedTransaction>();
  #aborted: AbortedTransaction[] = [];
  #abortFault: string | undefined;

  constructor(check: Check, log: PartitionContext, snapshots: readonly number[]) {
    this.#check = check;
    this.#log = log;
    this.#snapshots = snapshots.toReversed();
  }

  beginSegment(baseOffset: number): void {
    const bytes = readSmallFile(this.#check.disk, pathOf(this.#log.dir, baseOffset, '.txnindex'));
    const entries = decodeAborted(bytes);
    this.#listed = new Map(entries.map((entry) => [entry.markerOffset, entry]));
    this.#aborted = [];
    const rises = entries.every((entry, index) => entry.markerOffset > (entries[index - 1]?.markerOffset ?? -1));
    this.#abortFault =
      !bytes || (rises && encodeAborted(entries).equals(bytes)) ? undefined : 'its entries are damaged';
  }

  addMarker(header: BatchHeader, marker: Marker): void {
    const { producerId, lastOffset } = header;
    const replayed = this.producers.applyMarker(header, marker);
    const listed = marker.commits ? undefined : this.#listed.get(lastOffset);
    const agrees =
      listed?.producerId === producerId &&
      listed.firstOffset >= (this.#endings.get(producerId) ?? 0) &&
      listed.firstOffset <= (replayed?.firstOffset ?? lastOffset) &&
      listed.lastStableOffset >= 0 &&
      listed.lastStableOffset <= (replayed?.lastStableOffset ?? lastOffset + 1);
    this.#endings.set(producerId, lastOffset + 1);
    if (agrees) this.#listed.delete(lastOffset);
    else if (replayed)
      this.#abortFault ??= `the transaction that is aborted at offset ${lastOffset} is not rightly listed`;
    const entry = agrees ? listed : replayed;
    if (entry) this.#aborted.push(entry);
  }

  endSegment(baseOffset: number, isFlushed: boolean): void {
    const [extra] = this.#listed.keys();
    const message =
      this.#abortFault ?? (extra !== undefined && `it lists an abort at offset ${extra}, where the log has none`);
    if (!message || !this.isComplete) return;
    const path = pathOf(this.#log.dir, baseOffset, '.txnindex');
    const finding = { severity: isFlushed ? 'problem' : 'notice', kind: 'transaction-index', path, message } as const;
    wrongFile(this.#check, finding, () => encodeAborted(this.#aborted));
  }

  /** Checks the snapshots that end at or before `offset`, whose batch has not been added. */
  reach(offset: number): void {
    while ((this.#snapshots.at(-1) ?? Infinity) <= offset) this.#checkSnapshot(this.#snapshots.pop() as number);
  }

  finish(endOffset: number): void {
    const { dir, stoppedCleanly } = this.#log;
    this.reach(endOffset);
    if (!this.isComplete) return;
    for (const offset of this.#snapshots) {
      const message = `it lies beyond the log's end, ${endOffset}`;
      wrongFile(this.#check, { severity: 'notice', kind: 'snapshot', path: pathOf(dir, offset, '.snapshot'), message });
    }
    if (!stoppedCleanly || this.newestSnapshot >= 0 || this.producers.firstUnstableOffset(Infinity) === Infinity)
      return;
    const message = 'it is missing, so Kafka would forget a transaction that is open';
    const finding = {
      severity: 'problem',
      kind: 'snapshot',
      path: pathOf(dir, endOffset, '.snapshot'),
      message,
    } as const;
    wrongFile(this.#check, finding, () => encodeSnapshot(this.producers.all()));
  }

  #checkSnapshot(offset: number): void {
    const path = pathOf(this.#log.dir, offset, '.snapshot');
    const bytes = readSmallFile(this.#check.disk, path);
    if (!bytes) return;
    const saved = decodeSnapshot(bytes);
    const message = saved
      ? this.isComplete && this.#contradiction(saved, offset)
      : 'its checksum or its length is wrong';
    this.newestSnapshot = offset;
    if (message) {
      const severity = this.#log.stoppedCleanly || offset <= this.#log.recoveryPoint ? 'problem' : 'notice';
      wrongFile(this.#check, { severity, kind: 'snapshot', path, message }, () => encodeSnapshot(this.producers.all()));
    } else if (saved && this.isComplete) {
      // This forgets expired producers. Which transactions are open is still for the batches to say.
      const openAt = (id: number): number => this.producers.get(id)?.transactionFirstOffset ?? -1;
      this.producers = new ProducerStateManager(
        saved.map((each) => ({ ...each, transactionFirstOffset: openAt(each.id) })),
      );
      this.#endings = new Map([...this.#endings].filter(([id]) => this.producers.get(id)));
    }
  }

  #contradiction(saved: readonly Producer[], offset: number): string | undefined {
    const byId = new Map(saved.map((producer) => [producer.id, producer]));
    const ahead = saved.find(
      (each) => Math.max(each.batches[0]?.lastOffset ?? -1, each.transactionFirstOffset) >= offset,
    );
    if (ahead) return `it has producer ${ahead.id} beyond its own offset`;
    for (const { id, transactionFirstOffset: first } of this.producers.all()) {
      const savedFirst = byId.get(id)?.transactionFirstOffset ?? -1;
      if (first >= 0 && (savedFirst < 0 || savedFirst > first))
        return `it lacks the transaction that is open from offset ${first}`;
      if (savedFirst >= 0 && savedFirst < (this.#endings.get(id) ?? 0))
        return `it has a transaction open from offset ${savedFirst}, which has ended`;
    }
    return undefined;
  }
}
