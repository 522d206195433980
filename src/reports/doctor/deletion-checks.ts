// Why a broker keeps more than its configs say.
import { DELETION_HOLD, isDeletionHeld } from '../../config/deletion-hold.ts';
import { disagreementWarnings } from '../../config/precedence.ts';
import { type Finding, fix, losing, type Scene } from './finding.ts';

export function deletionHeld({ layers }: Scene): Finding[] {
  if (!isDeletionHeld(layers)) return [];
  const evidence = [
    `${DELETION_HOLD} is set, as it is after a restore. Retention, compaction and the expiry of offsets wait, so the disks fill.`,
    'A config that was changed after the backup has its old value again. `klamm release` shows what would go.',
  ];
  const release = losing(fix('Correct the configs, and then end the hold', ['klamm', 'release', '--execute']));
  return [{ kind: 'deletion-held', severity: 'warning', title: 'Deletion is on hold', evidence, fixes: [release] }];
}

export function brokersDisagree({ layers }: Scene): Finding[] {
  const evidence = disagreementWarnings(layers);
  if (evidence.length === 0) return [];
  const fixes = [fix('Give every broker the same value, or unregister a broker that is gone for good')];
  const title = 'The brokers disagree on what to delete';
  return [{ kind: 'brokers-disagree', severity: 'warning', title, evidence, fixes }];
}
