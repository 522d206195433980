import { brokerValue, staticLayers } from '../../config/precedence.ts';
import { configRecord, ResourceType } from '../../metadata/config-records.ts';
import { readClusterId, seedCluster } from '../../metadata/etcd/transfer.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { MetadataAdmission } from '../../metadata/read-image.ts';
import type { MetadataRecord } from '../../metadata/records.ts';
import { takeOverFromOthers } from '../../node/open-single.ts';
import type { Machine } from '../../platform/machine.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { METADATA_DIR } from '../../storage/format/meta-properties.ts';
import { markMember, unmarkMember } from '../../storage/manager/membership.ts';
import { dropMetadataDir, type Move, type MoveOptions, type MoveReport, rejection, sizeOf, withMove } from './move.ts';

const MIN_ISR = 'min.insync.replicas';
const TRANSACTIONS = '__transaction_state';
const ONE_COPY = `With ${MIN_ISR}=1, acks=all may be met by one copy. Once the cluster runs, the file cannot raise it, but this does: klamm configs --alter --broker-defaults --add-config ${MIN_ISR}=2`;

/** Kafka's last stop may have left a partition without a leader, and a cluster does not track directories. */
function* clusterRecords(image: MetadataImage, nodeId: number): Generator<MetadataRecord> {
  for (const record of image.records()) {
    if (record.type !== 'Partition') yield record;
    else
      yield {
        ...record,
        leader: nodeId,
        isr: [nodeId],
        eligibleLeaderReplicas: null,
        lastKnownElr: null,
        directories: [ZERO_UUID],
      };
  }
}

/** A single node's metadata asks for one replica in sync, and that would win over the file and a cluster's default. */
function minInsyncRecords(image: MetadataImage, file: MoveOptions['settings']): MetadataRecord[] {
  const layers = staticLayers(file);
  const stored = Number(image.configs(ResourceType.broker, '').get(MIN_ISR));
  const wanted = !file.has(MIN_ISR) && stored > 1 ? stored : brokerValue(MIN_ISR, layers);
  const forTransactions = brokerValue('transaction.state.log.min.isr', layers);
  return [
    configRecord(ResourceType.broker, '', MIN_ISR, String(wanted)),
    ...(image.topics.has(TRANSACTIONS)
      ? [configRecord(ResourceType.topic, TRANSACTIONS, MIN_ISR, String(forTransactions))]
      : []),
  ];
}

function occupied({ store, clusterId }: Move, found: string): Error {
  const what = found === clusterId ? 'the cluster that this node once left' : `cluster ${found}`;
  return rejection(
    `${store.name} holds ${what}, and a node with data can only begin a cluster. Nothing was changed. Choose another klamm.etcd.prefix, and start the other brokers only afterwards.`,
  );
}

/** Makes a stopped single node the first broker of a new cluster. */
export function joinCluster(machine: Machine, options: MoveOptions): Promise<MoveReport> {
  const { disk, random } = machine;
  return withMove(machine, options, async (move) => {
    const { clusterId, nodeId, store, isMarked, directories } = move;
    const [{ path }] = directories;
    const found = await readClusterId(store);
    if (isMarked && found === clusterId) {
      if (!options.isDryRun) await dropMetadataDir(machine, move);
      return { clusterId, nodeId, moved: undefined, notes: [] };
    }
    if (!disk.stat(`${path}/${METADATA_DIR}`)) {
      throw rejection(
        isMarked
          ? `${path} belongs to cluster ${clusterId} already, which is not in ${store.name}. Check klamm.etcd.endpoints and klamm.etcd.prefix.`
          : `${path} has no ${METADATA_DIR}. Check log.dirs and metadata.log.dir, and that klamm start opens it.`,
      );
    }
    if (found !== undefined) throw occupied(move, found);
    const log = new MetadataAdmission(disk).take(path, nodeId);
    const { image } = log.replay;
    for (const record of minInsyncRecords(image, options.settings)) image.apply(record);
    const notes = Number(image.configs(ResourceType.broker, '').get(MIN_ISR) ?? 1) > 1 ? [] : [ONE_COPY];
    const report = { clusterId, nodeId, moved: sizeOf(image), notes };
    if (options.isDryRun) return report;

    await takeOverFromOthers(disk, directories, log);
    const home = move.logDirs.includes(path) ? path : (move.logDirs[0] as string);
    await markMember(disk, home);
    const seeded = await seedCluster(store, random, { clusterId, records: clusterRecords(image, nodeId) });
    if (seeded !== clusterId) {
      await unmarkMember(disk, home);
      throw occupied(move, seeded);
    }
    await dropMetadataDir(machine, move);
    return report;
  });
}
