import { DELETION_HOLD } from '../config/precedence.ts';
import { configRecord, ResourceType } from '../metadata/config-records.ts';
import type { Controller } from '../metadata/controller.ts';
import { distrustAll } from '../metadata/decisions/membership.ts';
import type { EtcdMetadataLog } from '../metadata/etcd/etcd-metadata-log.ts';
import { Key } from '../metadata/etcd/layout.ts';
import type { Member } from '../metadata/etcd/member.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { coalesce } from '../platform/semaphore.ts';
import type { MetadataStore } from '../platform/stores/metadata-store.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import { markMember, readProgress } from '../storage/manager/membership.ts';

const NOTE_INTERVAL_MS = 5000;
/** For the changes that came after this broker's last note. */
const UNSEEN_CHANGES = 100_000;

interface Parts {
  machine: Machine;
  store: MetadataStore;
  metadataLog: EtcdMetadataLog;
  controller: Controller;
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
  const { machine, store, metadataLog, controller, member, nodeId, directory } = parts;
  const { disk, logger } = machine;
  const noted = readProgress(disk, directory);
  const { entries } = await store.transact([], [{ get: Key.restores }]);
  let restores = Number(entries[0]?.[0]?.value.toString() ?? 0);
  const lostChanges = Math.max(0, noted.offset - metadataLog.end.offset);
  // Brokers that were empty or behind may have started first, and made a restored metadata log as long as the lost one.
  const { offset, lastId } = noted;
  const hasLost = lastId === undefined ? lostChanges > 0 : !(await metadataLog.hasPassed({ offset, lastId }));
  if (noted.restores > restores || (noted.restores === restores && hasLost)) {
    const effect =
      'Each partition waits for all of its replicas, and then the most complete one leads. Deletion is on hold until klamm release.';
    logger.warn(`${store.name} has been restored from a backup, and lacks changes that this broker saw. ${effect}`);
    // The factor clears what an earlier restore added, if the backup is from before that too.
    restores = noted.restores + 1;
    await member.decideAtStart((draft) => {
      distrustAll(draft, nodeId, restores * UNSEEN_CHANGES + lostChanges);
      draft.records.push(configRecord(ResourceType.broker, '', DELETION_HOLD, 'true'));
    });
    await store.transact([], [{ put: Key.restores, value: String(restores) }]);
  }

  if (restores !== noted.restores) await parts.onRestored();

  let written = noted;
  const note = coalesce(async () => {
    const { offset, lastId } = metadataLog.position;
    if (lastId === written.lastId && restores === written.restores) return;
    const progress = { restores, offset, lastId };
    try {
      await markMember(disk, directory, progress);
      written = progress;
    } catch (error) {
      logger.warn(`${directory}: the note of how far the metadata has been read was not saved: ${messageOf(error)}`);
    }
  });
  // A config is acknowledged only once the note is saved, so that no kill can hide its loss. Elections do not wait.
  controller.subscribe(async ({ brokerConfigs, topicConfigs }) => {
    const saving = note();
    if (brokerConfigs || topicConfigs) await saving;
  });
  const ticking = new ScheduledTask(machine, { intervalMs: NOTE_INTERVAL_MS }, note);
  return async () => {
    await ticking.stop();
    return note();
  };
}
