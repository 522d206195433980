import { distrustAll } from '../metadata/decisions/membership.ts';
import type { EtcdJournal } from '../metadata/etcd/etcd-journal.ts';
import { Key } from '../metadata/etcd/layout.ts';
import type { Member } from '../metadata/etcd/member.ts';
import type { Store } from '../metadata/etcd/store.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { markMember, readProgress } from '../storage/membership.ts';

const NOTE_INTERVAL_MS = 5000;
/** For the changes that came after this broker's last note. */
const UNSEEN_CHANGES = 100_000;

interface Parts {
  machine: Machine;
  store: Store;
  journal: EtcdJournal;
  member: Member;
  nodeId: number;
  /** The one that is marked as a member's. */
  directory: string;
  /** Runs if there has been a restore since this broker last ran, whoever found it. */
  onRestored(): Promise<void>;
}

/**
 * Makes the metadata safe to use if etcd has less than this broker once read, and from then on keeps a note of how far
 * it has read. Gives the function that writes the last note.
 */
export async function watchForRestore(parts: Parts): Promise<() => Promise<void>> {
  const { machine, store, journal, member, nodeId, directory } = parts;
  const { disk, clock, logger } = machine;
  const noted = readProgress(disk, directory);
  const { entries } = await store.transact([], [{ get: Key.restores }]);
  let restores = Number(entries[0]?.[0]?.value.toString() ?? 0);
  const lostChanges = Math.max(0, noted.offset - journal.end.offset);
  if (noted.restores > restores || (noted.restores === restores && lostChanges > 0)) {
    const effect = 'Each partition waits for all of its replicas, and then the most complete one leads.';
    logger.warn(`${store.name} has been restored from a backup, and lacks changes that this broker saw. ${effect}`);
    // The factor clears what an earlier restore added, if the backup is from before that too.
    restores = noted.restores + 1;
    await member.decideAtStart((draft) => distrustAll(draft, nodeId, restores * UNSEEN_CHANGES + lostChanges));
    await store.transact([], [{ put: Key.restores, value: String(restores) }]);
  }

  if (restores !== noted.restores) await parts.onRestored();

  let writing = Promise.resolve();
  let written = noted;
  const note = async (): Promise<void> => {
    const progress = { restores, offset: journal.end.offset };
    if (progress.offset === written.offset && restores === written.restores) return;
    written = progress;
    await markMember(disk, directory, progress).catch((error: unknown) => {
      logger.warn(`${directory}: the note of how far the metadata has been read was not saved: ${messageOf(error)}`);
    });
  };
  const tick = (): void => {
    writing = writing.then(note);
    timer = clock.after(NOTE_INTERVAL_MS, tick);
  };
  let timer = clock.after(NOTE_INTERVAL_MS, tick);
  return () => {
    timer.cancel();
    return writing.then(note);
  };
}
