import type { Uuid } from '../../platform/uuid.ts';
import { KRaftVersionRecord, VotersRecord } from '../../protocol/control-records.ts';
import { configRecord, ResourceType } from '../config-records.ts';
import { encodeRecords, Level, type MetadataRecord } from '../records.ts';
import { ControlType, controlBatch, controlRecord, dataBatch } from './batches.ts';
import { FEATURES, KRAFT_VERSION } from './features.ts';
import { FIRST_EPOCH } from './metadata-dir.ts';

/** What the metadata of a new node or cluster begins with. */
export function firstRecords(minInsyncReplicas: string): MetadataRecord[] {
  return [
    // Kafka never adds a missing one later.
    ...[...FEATURES].map(([name, featureLevel]) => ({ type: 'FeatureLevel' as const, name, featureLevel })),
    // Eligible leader replicas need this set for the whole cluster.
    configRecord(ResourceType.broker, '', 'min.insync.replicas', minInsyncReplicas),
  ];
}

/** The log of a new directory: a quorum of this node alone, and the features. */
export function firstSegment(nodeId: number, directoryId: Uuid, nowMs: number, minInsyncReplicas: string): Buffer {
  const kraftVersionFeature = { minSupportedVersion: 0, maxSupportedVersion: KRAFT_VERSION };
  const quorum = [
    controlRecord(ControlType.kraftVersion, KRaftVersionRecord, { kraftVersion: KRAFT_VERSION }),
    // With no endpoints Kafka fills in its own, whatever port it is given.
    controlRecord(ControlType.voters, VotersRecord, {
      voters: [{ voterId: nodeId, voterDirectoryId: directoryId, endpoints: [], kraftVersionFeature }],
    }),
  ];
  const records = firstRecords(minInsyncReplicas);
  return Buffer.concat([
    controlBatch(quorum, { offset: 0, epoch: FIRST_EPOCH }, nowMs),
    dataBatch(encodeRecords(records, Level.newest), { offset: quorum.length, epoch: FIRST_EPOCH }, nowMs),
  ]);
}
