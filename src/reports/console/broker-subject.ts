import { hostname } from 'node:os';
import { addressText } from '../../config/hosts.ts';
import { KlammError } from '../../platform/errors.ts';
import type { BrokerContext } from '../../server/context.ts';
import { fetchOwn } from '../../server/fetch/own-fetch.ts';
import type { Log } from '../../storage/log/log.ts';
import { searchByTime } from '../../storage/log/search.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { indexesBytesOf } from '../../storage/remote/manifest.ts';
import type { NodeSource, PartitionView } from '../source/view.ts';
import type { Subject } from './page.ts';

/** `showsGroup` and `source` leave out what the caller may not see. */
export function brokerSubject(broker: BrokerContext, source: NodeSource, showsGroup: (id: string) => boolean): Subject {
  const { replicas, tiers } = broker;
  const logOf = ({ topic, partition }: PartitionView): Log | undefined =>
    replicas.byName.get(topic)?.partitions[partition]?.stored?.servedLog;
  return {
    source,
    image: broker.controller.image,
    runner: broker.machine.workers,
    async read({ topic, partition, log }, offset, maxBytes) {
      const hosted = replicas.byName.get(topic)?.partitions[partition];
      if (hosted && !hosted.isLeader) {
        const { leader } = hosted.image;
        const advice = leader < 0 ? 'it has none' : `that is broker ${leader}. Open its console`;
        throw new KlammError('KLAMM_READ_FAILED', `Records are read from the leader of ${hosted.name}, and ${advice}.`);
      }
      // Only a committed read says which transactions were aborted, and only the other kind goes beyond an open one.
      const isolation = offset < log.lastStableOffset ? 'read_committed' : 'read_uncommitted';
      return fetchOwn(broker, { topic, partition, offset, isolation, maxBytes });
    },
    firstReadableOffset: ({ log }) => acrossTiers(log).logStartOffset,
    async offsetAt(view, timeMs) {
      const log = logOf(view);
      if (!log) return undefined;
      const locally = () => searchByTime(log, timeMs);
      const remote = tiers?.of(log);
      return (await (remote && tiers ? tiers.search(remote, timeMs, locally, 0) : locally()))?.offset;
    },
    remoteObjects(view, baseOffset) {
      const log = logOf(view);
      const remote = log && tiers?.of(log);
      const manifest = remote?.segments.find((each) => each.baseOffset === baseOffset);
      if (!remote || !manifest) return [];
      const stem = remote.prefix + manifest.name;
      return [
        { path: `${stem}.log`, sizeBytes: manifest.sizeBytes, tier: 'remote' },
        { path: `${stem}.indexes`, sizeBytes: indexesBytesOf(manifest), tier: 'remote' },
      ];
    },
    async readGroupStates() {
      const groups = (await broker.groups.list()).filter(({ id }) => showsGroup(id));
      return new Map(groups.map(({ id, membership }) => [id, membership.state]));
    },
    bytesWrittenTo: (topic) => replicas.byName.get(topic)?.traffic.bytesIn ?? null,
  };
}

export interface Pulse {
  readonly origin: NodeSource['origin'];
  /** The node, or the directory's path. */
  readonly name: string;
  /** For the commands that pages suggest. Null where it is not known. */
  readonly bootstrapServer: string | null;
  readonly nowMs: number;
  /** Since the broker started, over all topics. */
  readonly traffic: { readonly bytesIn: number; readonly bytesOut: number } | null;
}

/** It looks at no log, so it can be taken often. */
export function takePulse({ replicas, config, machine }: BrokerContext): Pulse {
  let { bytesIn, bytesOut } = replicas.formerTraffic;
  for (const { traffic } of replicas.byName.values()) {
    bytesIn += traffic.bytesIn;
    bytesOut += traffic.bytesOut;
  }
  const [listener] = config.listeners;
  const port = listener?.advertisedPort || listener?.port;
  return {
    origin: 'broker',
    name: `Broker ${config.nodeId}`,
    bootstrapServer: port ? addressText({ host: listener?.advertisedHost || hostname(), port }) : null,
    nowMs: machine.clock.wallMs(),
    traffic: { bytesIn, bytesOut },
  };
}
