import type { Uuid } from '../../platform/uuid.ts';
import { KRaftVersionRecord, VotersRecord } from '../../protocol/control-records.ts';
import { configRecord, ResourceType } from '../config-records.ts';
import { encodeRecords, LEVEL_FEATURE, Level, type MetadataRecord } from '../records.ts';
import { ControlType, controlBatch, controlRecord, dataBatch } from './batches.ts';
import { FIRST_EPOCH } from './folder.ts';

/** As Kafka 4.3 formats a directory. It never adds a missing one later. */
const FEATURES = {
  [LEVEL_FEATURE]: Level.newest,
  'eligible.leader.replicas.version': 1,
  'group.version': 1,
  'share.version': 1,
  'streams.version': 1,
  'transaction.version': 2,
};

/** The log of a new directory: a quorum of this node alone, and the features. */
export function firstSegment(nodeId: number, directoryId: Uuid, nowMs: number, minInsyncReplicas: string): Buffer {
  const kraftVersionFeature = { minSupportedVersion: 0, maxSupportedVersion: 1 };
  const quorum = [
    controlRecord(ControlType.kraftVersion, KRaftVersionRecord, { kraftVersion: 1 }),
    // With no endpoints Kafka fills in its own, whatever port it is given.
    controlRecord(ControlType.voters, VotersRecord, {
      voters: [{ voterId: nodeId, voterDirectoryId: directoryId, endpoints: [], kraftVersionFeature }],
    }),
  ];
  const records: MetadataRecord[] = [
    ...Object.entries(FEATURES).map(([name, featureLevel]) => ({ type: 'FeatureLevel' as const, name, featureLevel })),
    // Eligible leader replicas need this set for the whole cluster.
    configRecord(ResourceType.broker, '', 'min.insync.replicas', minInsyncReplicas),
  ];
  return Buffer.concat([
    controlBatch(quorum, { offset: 0, epoch: FIRST_EPOCH }, nowMs),
    dataBatch(encodeRecords(records, Level.newest), { offset: quorum.length, epoch: FIRST_EPOCH }, nowMs),
  ]);
}
