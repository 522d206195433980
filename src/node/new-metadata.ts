import { formatMetadata, type LocalMetadata, openLocalController } from '../metadata/local/local-controller.ts';
import type { MetadataRecord } from '../metadata/records.ts';

/** This many configs of the largest size still fit in one batch. */
const RECORDS_PER_CHANGE = 200;
/** The node that the data comes from may have given ids to producers that have left no trace in it. */
const SKIPPED_PRODUCER_IDS = 1_000_000;

export function ledAlone(nodeId: number, directoryId: string) {
  return { leader: nodeId, replicas: [nodeId], isr: [nodeId], directories: [directoryId], partitionEpoch: 0 };
}

/** Begins the metadata log of a node that is made from another's data. */
export async function writeNewMetadata(
  node: LocalMetadata,
  content: readonly MetadataRecord[],
  takenProducerIds: number,
): Promise<void> {
  const nextProducerId = takenProducerIds + SKIPPED_PRODUCER_IDS;
  const records: MetadataRecord[] = [
    ...content,
    { type: 'ProducerIds', brokerId: node.nodeId, brokerEpoch: -1, nextProducerId },
  ];
  await formatMetadata(node);
  const controller = await openLocalController({ ...node, snapshotBytes: Infinity });
  try {
    for (let at = 0; at < records.length; at += RECORDS_PER_CHANGE) {
      await controller.change(() => ({ records: records.slice(at, at + RECORDS_PER_CHANGE), result: undefined }));
    }
  } finally {
    await controller.close();
  }
}
