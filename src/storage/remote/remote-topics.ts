// `klamm-remote.json`, beside the metadata, names the topics that this node has put in the store. Only those are ever
// deleted from it, and only if the node saw the deletion. Metadata from a backup lacks topics that nobody deleted.

import type { Disk } from '../../platform/disk/disk.ts';
import { isDiskFull, readFile, replaceFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { decodeDocument, encodeDocument } from './document.ts';
import { topicKey } from './keys.ts';
import type { RemoteStorage } from './remote-storage.ts';

export const LEDGER_FILE = 'klamm-remote.json';

export interface Ledger {
  readonly topicIds: readonly Uuid[];
  /** Those of `topicIds` that it saw deleted. */
  readonly deletedIds?: readonly Uuid[];
  /** For a restored node: the last sign of life that the node which it replaces had given. */
  readonly replacesBeat?: string;
  /** It is a broker of a cluster, or has been. */
  readonly wasMember?: boolean;
}

export function readLedger(disk: Disk, directory: string): Ledger {
  const path = `${directory}/${LEDGER_FILE}`;
  return decodeDocument(readFile(disk, path), path) ?? { topicIds: [] };
}

export function writeLedger(disk: Disk, directory: string, ledger: Ledger): Promise<void> {
  return replaceFile(disk, `${directory}/${LEDGER_FILE}`, encodeDocument(ledger));
}

/** What the store says of a topic, so that it can be restored from there alone. */
export interface TopicNote {
  readonly name: string;
  readonly id: Uuid;
  readonly partitionCount: number;
  /** The highest of its partitions'. */
  readonly leaderEpoch: number;
  /** Segments of earlier ones are deleted. A note from before there were generations has none. */
  readonly generation?: number;
  /** The topic's own. */
  readonly settings: Readonly<Record<string, string>>;
  /** Those that decide how long records live, as the broker's defaults gave them. */
  readonly inherited: Readonly<Record<string, string>>;
}

export type StoredNote = TopicNote & { readonly notedAtMs: number };

/** Keeps the store's notes of topics up to date, and takes whole topics out of it. */
export class RemoteTopics {
  /** The names of topics that the store has and the metadata lacks, though this node did not see them deleted. */
  readonly forgotten = new Map<Uuid, string>();
  readonly #machine: Machine;
  readonly #remoteStorage: RemoteStorage;
  readonly #place: { clusterId: string; directory: string };
  readonly #written = new Map<Uuid, string>();
  readonly #withdrawn = new Map<Uuid, number>();
  readonly #lines = new Map<Uuid, Semaphore>();
  readonly #ledgerLine = new Semaphore(1);
  #ledger: Ledger;

  constructor(
    machine: Machine,
    remoteStorage: RemoteStorage,
    place: { clusterId: string; directory: string },
    ledger: Ledger,
  ) {
    this.#machine = machine;
    this.#remoteStorage = remoteStorage;
    this.#place = place;
    this.#ledger = ledger;
  }

  get topicIds(): readonly Uuid[] {
    return this.#ledger.topicIds;
  }

  isDeleted(id: Uuid): boolean {
    return this.#ledger.deletedIds?.includes(id) ?? false;
  }

  /** On a full disk it is only remembered until the next start, after which the topic counts as forgotten. */
  noteDeleted(ids: readonly Uuid[]): Promise<void> {
    return this.#ledgerLine.run(async () => {
      if (ids.length === 0) return;
      const { topicIds, deletedIds = [] } = this.#ledger;
      this.#ledger = {
        ...this.#ledger,
        topicIds: [...new Set([...topicIds, ...ids])],
        deletedIds: [...deletedIds, ...ids],
      };
      await writeLedger(this.#machine.disk, this.#place.directory, this.#ledger).catch((error: unknown) => {
        if (!isDiskFull(error)) throw error;
      });
    });
  }

  /**
   * For a topic that is gone from the metadata. Without a note, another broker has seen its deletion and acted on it.
   */
  async lookFor(id: Uuid): Promise<void> {
    const note = await this.#remoteStorage.read<StoredNote>(topicKey(this.#place.clusterId, id));
    if (this.isDeleted(id)) return;
    if (note) this.forgotten.set(id, note.name);
    else await this.#enter(id, false);
  }

  isPublished(note: TopicNote): boolean {
    return this.#written.get(note.id) === JSON.stringify(note);
  }

  /** Comes before a topic's first upload. It waits for a removal of that topic that is under way. */
  publish(note: TopicNote, isStillDue: () => boolean): Promise<void> {
    return this.#inLine(note.id, async () => {
      if (this.isPublished(note) || !isStillDue()) return;
      this.#withdrawn.delete(note.id);
      await this.#enter(note.id, true);
      await this.#remoteStorage.write(topicKey(this.#place.clusterId, note.id), {
        ...note,
        notedAtMs: this.#machine.clock.wallMs(),
      } satisfies StoredNote);
      this.#written.set(note.id, JSON.stringify(note));
    });
  }

  /**
   * For a topic whose remote part is ordered deleted. A note of this generation or a later one is not covered by that.
   */
  withdraw(id: Uuid, generation: number, isStillDue: () => boolean): Promise<void> {
    const key = topicKey(this.#place.clusterId, id);
    return this.#inLine(id, async () => {
      if (this.#withdrawn.get(id) === generation) return;
      const note = await this.#remoteStorage.read<StoredNote>(key);
      if (!isStillDue()) return;
      // If the topic is tiered again by the time that this arrives, the note is written anew.
      this.#written.delete(id);
      if ((note?.generation ?? -1) < generation) await this.#remoteStorage.remove(key);
      this.#withdrawn.set(id, generation);
    });
  }

  /** For a deleted topic. `isStillDue` is asked once nothing else is at work on it, and before each segment. */
  remove(id: Uuid, isStillDue: () => boolean): Promise<void> {
    const { clusterId } = this.#place;
    return this.#inLine(id, async () => {
      if (!isStillDue()) return;
      this.#written.delete(id);
      this.#withdrawn.delete(id);
      await this.#remoteStorage.remove(topicKey(clusterId, id));
      await this.#remoteStorage.removeTopic(clusterId, id, () => {
        if (!isStillDue()) throw new KlammError('KLAMM_REMOTE_FAILED', 'Deletion has been put on hold.');
      });
      await this.#enter(id, false);
      this.#machine.logger.info(`Deleted the remote segments of the topic with id ${id}.`);
    });
  }

  /** For work on the topic's objects that is being stopped. */
  holdUntil(id: Uuid, stopped: Promise<void>): void {
    void this.#inLine(id, () => stopped);
  }

  async #inLine(id: Uuid, task: () => Promise<void>): Promise<void> {
    const line = this.#lines.get(id) ?? new Semaphore(1);
    this.#lines.set(id, line);
    await line.run(task);
  }

  #enter(id: Uuid, isListed: boolean): Promise<void> {
    return this.#ledgerLine.run(async () => {
      if (this.topicIds.includes(id) === isListed && !this.isDeleted(id)) return;
      const others = (ids: readonly Uuid[] = []): Uuid[] => ids.filter((other) => other !== id);
      const topicIds = [...others(this.topicIds), ...(isListed ? [id] : [])];
      const ledger = { ...this.#ledger, topicIds, deletedIds: others(this.#ledger.deletedIds) };
      await writeLedger(this.#machine.disk, this.#place.directory, ledger);
      this.#ledger = ledger;
      this.forgotten.delete(id);
    });
  }
}
