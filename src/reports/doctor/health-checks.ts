// What is out of service or known to be damaged.

import { dirNameOf } from '../../storage/format/dir-names.ts';
import { describeUnknownEnd } from '../../storage/format/unknown-end.ts';
import type { DirectoryView, PartitionView, TopicView } from '../source/view.ts';
import { counted, listed } from '../words.ts';
import { type Finding, type Fix, fix, losing, words } from './finding.ts';

const MAX_DAMAGE_LINES = 3;

export function repairFix({ directory }: Pick<PartitionView, 'directory'>): Fix {
  const summary =
    'Restore the segment from a copy; or stop the broker, set the damaged batches aside, and start it again';
  return losing(fix(summary, words`klamm verify --repair ${directory}`));
}

export function offlineDirectory({ path, failure }: DirectoryView, topics: readonly TopicView[]): Finding | undefined {
  if (failure === undefined) return undefined;
  const names = topics.flatMap(({ name: topic, offline }) =>
    offline.flatMap(({ partition, directory }) => (directory === path ? [dirNameOf({ topic, partition })] : [])),
  );
  return {
    kind: 'offline-directory',
    severity: 'critical',
    directory: path,
    title: `The log directory ${path} is offline`,
    evidence: [
      failure,
      ...(names.length > 0 ? [`${counted(names.length, 'partition')} cannot be served: ${listed(names)}.`] : []),
    ],
    fixes: [
      fix(
        'Repair or remount the disk, stop the broker, check the files, and start it again',
        words`klamm verify ${path}`,
      ),
    ],
  };
}

/** Partitions in `offlinePaths` have been reported with their directory. */
export function offlinePartitions({ name: topic, offline }: TopicView, offlinePaths: ReadonlySet<string>): Finding[] {
  return offline
    .filter(({ directory = '', unknownEnd }) => !offlinePaths.has(directory) && !unknownEnd)
    .map(({ partition, directory, cause }) => {
      const name = dirNameOf({ topic, partition });
      const check = directory === undefined ? [] : [words`klamm verify ${`${directory}/${name}`}`];
      return {
        kind: 'offline-partition',
        severity: 'critical',
        title: `${name} cannot be read`,
        evidence: [cause],
        fixes: [fix('Repair the cause above, check its files, and restart the broker', ...check)],
      };
    });
}

export function unknownEnds({ name: topic, partitions, offline }: TopicView): Finding[] {
  return [...partitions, ...offline].flatMap(({ partition, unknownEnd }) => {
    if (!unknownEnd) return [];
    const name = dirNameOf({ topic, partition });
    const accept = words`klamm accept-loss --topic ${topic} --partition ${partition} --execute`;
    return {
      kind: 'unknown-end',
      severity: 'critical',
      title: `${name} takes no writes, since its end is unknown`,
      evidence: [describeUnknownEnd(name, unknownEnd)],
      fixes: [losing(fix('If the lost files cannot be put back, go on without them', accept))],
    };
  });
}

export function knownDamage({ partitions }: TopicView): Finding[] {
  return partitions
    .filter(({ damage }) => damage.length > 0)
    .map((view) => ({
      kind: 'damage',
      severity: 'critical',
      title: `${dirNameOf(view)} is damaged in ${counted(view.damage.length, 'place')}`,
      evidence: view.damage.slice(0, MAX_DAMAGE_LINES),
      fixes: [repairFix(view)],
    }));
}
