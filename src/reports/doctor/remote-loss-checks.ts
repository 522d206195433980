// Tiered topics whose remote records cannot be read, though the store may be well.
import { isTiered } from '../../config/remote-config.ts';
import type { TopicView } from '../view.ts';
import { type Finding, fix, losing, namesOf, type Scene } from './finding.ts';

export function isDamage(problem: string | undefined): problem is string {
  return problem?.startsWith('KLAMM_REMOTE_DAMAGED:') ?? false;
}

/** A directory does not hold the broker's configs, so only a broker can tell. */
export function remoteStorageOff({ name, config, settings }: TopicView, { origin }: Scene): Finding[] {
  if (origin !== 'broker' || config.tiering || !isTiered(settings)) return [];
  return [
    {
      kind: 'remote-storage-off',
      severity: 'critical',
      topic: name,
      title: `${name} is tiered, but the broker has remote storage off`,
      evidence: ['Reads of what is in the store fail, so consumers wait there. Nothing is uploaded.'],
      fixes: [
        fix('Restart the broker with remote.log.storage.system.enable=true and klamm.remote.url'),
        fix('Stop the broker, and bring the topic back to the disk with `klamm restore --local`'),
      ],
    },
  ];
}

export function remoteDamage({ name, partitions }: TopicView): Finding[] {
  const damaged = partitions.filter(({ log }) => isDamage(log.remote?.problem));
  const problem = damaged[0]?.log.remote?.problem;
  if (problem === undefined) return [];
  return [
    {
      kind: 'remote-damage',
      severity: 'critical',
      topic: name,
      title: `The store has lost or damaged records of ${name}`,
      evidence: [problem, `Consumers of ${namesOf(damaged)} that reach those records wait there.`],
      fixes: [
        fix('Put the objects back from a backup of the store. `klamm verify --remote` names them and their offsets'),
        losing(fix('Pass over them, and all that is older, with `klamm delete-records`')),
      ],
    },
  ];
}
