// `klamm-remote.json`, beside the metadata, names the topics that this node has put in the store. Only those are ever
// deleted from it, and only if the node saw the deletion. Metadata from a backup lacks topics that nobody deleted.

import type { Disk } from '../../platform/disk/disk.ts';
import { isDiskFull, readFile, replaceFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { decodeDocument, encodeDocument, topicKey } from './keys.ts';
import type { RemoteStorage } from './remote-storage.ts';

export const LEDGER_FILE = 'klamm-remote.json';

export interface Ledger {
  readonly topicIds: readonly Uuid[];
  /** The topics among `topicIds` whose deletion this node saw. */
  readonly deletedIds?: readonly Uuid[];
  /** A restored node has here the last heartbeat of the node that it replaces. */
  readonly replacesBeat?: string;
  /** This node is a broker of a cluster, or has been. */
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
  /** The highest leader epoch of the topic's partitions. */
  readonly leaderEpoch: number;
  /** Segments of earlier generations are deleted. A note from before there were generations has none. */
  readonly generation?: number;
  /** The topic's own configs. */
  readonly settings: Readonly<Record<string, string>>;
  /** The broker's defaults for the configs that decide how long records live. */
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

  /** On a full disk the deletion is remembered only until the next start, after which the topic counts as forgotten. */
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
   * Looks in the store for a topic that the metadata lacks. If its note is gone, another broker has seen the deletion
   * and carried it out.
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

  /** The note is written before a topic's first upload, and after any removal of that topic that is under way. */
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
   * Deletes the note of a topic whose remote part is ordered deleted. The order does not cover a note of this
   * generation or a later one.
   */
  withdraw(id: Uuid, generation: number, isStillDue: () => boolean): Promise<void> {
    const key = topicKey(this.#place.clusterId, id);
    return this.#inLine(id, async () => {
      if (this.#withdrawn.get(id) === generation) return;
      const note = await this.#remoteStorage.read<StoredNote>(key);
      if (!isStillDue()) return;
      // If the topic is tiered again by the time that this request arrives, the note is written anew.
      this.#written.delete(id);
      if ((note?.generation ?? -1) < generation) await this.#remoteStorage.remove(key);
      this.#withdrawn.set(id, generation);
    });
  }

  /**
   * Removes a deleted topic. `isStillDue` is called once no other work on the topic is under way, and before each
   * segment.
   */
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

  /** Later work on the topic waits until a task that is being stopped has ended. */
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
