// What is out of service, under-replicated or damaged. A broker that is down affects every topic, so each kind of
// trouble with replicas is one finding.
import { dirNameOf } from '../../storage/format/file-names.ts';
import { describeUnknownEnd } from '../../storage/format/unknown-end.ts';
import {
  type ClusterView,
  type DirectoryView,
  isUnderReplicated,
  type PartitionView,
  type Placement,
  spareReplicas,
  type TopicView,
} from '../source/view.ts';
import { counted, listed } from '../words.ts';
import { configure, type Finding, type FindingKind, type Fix, fix, losing, words } from './finding.ts';

const MAX_EXAMPLES = 3;

interface Placed extends Placement {
  readonly topic: string;
  readonly minInsyncReplicas: number;
}

const brokersText = (ids: readonly number[]): string =>
  `broker${ids.length === 1 ? '' : 's'} ${listed(ids.map(String), 10)}`;
const distinct = (ids: readonly number[]): number[] => [...new Set(ids)].sort((a, b) => a - b);
const idsText = (ids: readonly number[]): string => ids.join(', ') || 'none';

function exampleOf(each: Placed): string {
  const { replicas, isr, leader } = each;
  const led = leader < 0 ? 'no leader' : `leader ${leader}`;
  return `${dirNameOf(each)} has ${led}. Replicas: ${idsText(replicas)}. ISR: ${idsText(isr)}.`;
}

function findingOf(kind: FindingKind, partitions: readonly Placed[], rest: Omit<Finding, 'kind'>): Finding[] {
  if (partitions.length === 0) return [];
  const [topic, ...others] = new Set(partitions.map((each) => each.topic));
  const topics = topic !== undefined && others.length > 0 ? [`They are in ${listed([topic, ...others], 10)}.`] : [];
  const evidence = [...partitions.slice(0, MAX_EXAMPLES).map(exampleOf), ...topics, ...rest.evidence];
  return [{ kind, ...(others.length === 0 && topic !== undefined && { topic }), ...rest, evidence }];
}

/** Gives the fix for the brokers whose replicas are out of sync. */
function catchUpFixes(partitions: readonly Placed[], { downBrokerIds }: ClusterView): Fix[] {
  const missing = distinct(partitions.flatMap(({ replicas, isr }) => replicas.filter((id) => !isr.includes(id))));
  const down = missing.filter((id) => downBrokerIds.includes(id));
  const behind = missing.filter((id) => !down.includes(id));
  const steps = [
    ...(down.length > 0
      ? [`Start ${brokersText(down)}, or move the replicas away with klamm reassign-partitions`]
      : []),
    ...(behind.length > 0
      ? [
          `Wait for ${brokersText(behind)} to catch up; if that stalls, read the log there, and check the disk, any replication throttle, and that the leader can be reached at its advertised.listeners`,
        ]
      : []),
  ];
  return [fix(steps.join('. '))];
}

function leaderless(partitions: readonly Placed[], { downBrokerIds }: ClusterView): Finding[] {
  const complete = distinct(
    partitions.flatMap(({ isr, eligible = [], lastKnown = [] }) => [...isr, ...eligible, ...lastKnown]),
  );
  const down = complete.filter((id) => downBrokerIds.includes(id));
  const waiting =
    down.length > 0
      ? `Start ${brokersText(down)}, which may hold records that the others lack`
      : `Read the log of ${brokersText(complete)}, last in sync: a log directory may have failed there`;
  const { topic = '', partition = 0 } = partitions[0] ?? {};
  const election = words`klamm leader-election --election-type unclean --topic ${topic} --partition ${partition}`;
  const accept = fix('If its files are lost, see how to go on without reusing their offsets', words`klamm accept-loss`);
  return findingOf('leaderless-partitions', partitions, {
    severity: 'critical',
    title: `There is no leader for ${counted(partitions.length, 'partition')}`,
    evidence: ['No replica that is known to have every record is up, so nothing can be read or written there.'],
    fixes: [
      ...(complete.length > 0 ? [fix(waiting)] : []),
      ...(complete.length > 0 && down.length === 0 ? [accept] : []),
      losing(fix('If those are gone for good, run an unclean leader election, one partition at a time', election)),
    ],
  });
}

function underMinIsr(partitions: readonly Placed[], cluster: ClusterView): Finding[] {
  const topics = [...new Set(partitions.map(({ topic }) => topic))].slice(0, MAX_EXAMPLES);
  const lower = topics.map((topic) => configure(topic, { 'min.insync.replicas': 1 }));
  return findingOf('under-min-isr', partitions, {
    severity: 'critical',
    title: `Writes with acks=all are rejected in ${counted(partitions.length, 'partition')}`,
    evidence: ['Fewer replicas are in sync than min.insync.replicas, which also hides new records from consumers.'],
    fixes: [
      ...catchUpFixes(partitions, cluster),
      fix('Take writes with one in-sync replica meanwhile, and set it back afterwards', ...lower),
    ],
  });
}

/** A doctor that has not seen every broker must not say that all is well. */
export function absentBrokers(absent: ReadonlyMap<number, string> = new Map()): Finding[] {
  return [...absent].map(([brokerId, cause]) => ({
    kind: 'broker-absent',
    severity: 'warning',
    brokerId,
    title: `Broker ${brokerId} was not examined`,
    evidence: [`It ${cause}.`],
    fixes: [
      fix(
        'Start it, upgrade it, or check the way to its advertised.listeners. Meanwhile `klamm doctor` on its log directory examines its files',
      ),
    ],
  }));
}

export function outOfTouch(cluster: ClusterView | undefined): Finding | undefined {
  if (!cluster || cluster.isInTouch) return undefined;
  return {
    kind: 'etcd-unreachable',
    severity: 'critical',
    title: `Broker ${cluster.nodeId} cannot reach etcd`,
    evidence: [
      'What it knows of leaders and replicas may be out of date.',
      'If no broker can, leaders go on serving, but nothing fails over and a dead follower stalls acks=all.',
    ],
    fixes: [
      fix(
        "Check etcd with `etcdctl endpoint health`, and the network path to klamm.etcd.endpoints. The broker's log has the error",
      ),
    ],
  };
}

export function clusterTroubles(cluster: ClusterView | undefined, topics: readonly TopicView[]): Finding[] {
  if (!cluster) return [];
  const all = topics.flatMap(({ name: topic, config: { minInsyncReplicas }, placements = [] }) =>
    placements.map((each): Placed => ({ ...each, topic, minInsyncReplicas })),
  );
  const [led, unled] = [all.filter(({ leader }) => leader >= 0), all.filter(({ leader }) => leader < 0)];
  const isShort = (each: Placed): boolean => spareReplicas(each, each.minInsyncReplicas) < 0;
  const thin = led.filter((each) => isUnderReplicated(each) && !isShort(each));
  const alone = cluster.brokerCount > 1 ? led.filter(({ replicas }) => replicas.length === 1) : [];
  const factor = cluster.brokerCount - cluster.downBrokerIds.length > 2 ? '3' : '2';
  return [
    leaderless(unled, cluster),
    underMinIsr(led.filter(isShort), cluster),
    findingOf('under-replicated', thin, {
      severity: 'warning',
      title: `A replica is out of sync in ${counted(thin.length, 'partition')}`,
      evidence: [],
      fixes: catchUpFixes(thin, cluster),
    }),
    findingOf('unreplicated', alone, {
      severity: 'warning',
      title: `There is only one replica of ${counted(alone.length, 'partition')}`,
      evidence: ['Each is offline while its broker is down, and is lost with that disk.'],
      fixes: [fix('Add replicas', words`klamm cluster replicate --replication-factor ${factor}`)],
    }),
  ].flat();
}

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
