// A metadata record is the value of a log record with no key:
//
//   frame version, 1 (unsigned varint)   type (unsigned varint)   version (unsigned varint)   the message
import { KlammError } from '../platform/errors.ts';
import { decode, encode } from '../protocol/codec.ts';
import type { Decoded, RecordLayout } from '../protocol/layout.ts';
import { METADATA_RECORDS } from '../protocol/metadata-records.ts';
import { Reader } from '../protocol/reader.ts';
import { Writer } from '../protocol/writer.ts';

type RecordType = keyof typeof METADATA_RECORDS;

export type RecordOf<Type extends RecordType> = { type: Type } & Decoded<(typeof METADATA_RECORDS)[Type]>;
export type MetadataRecord = { [Type in RecordType]: RecordOf<Type> }[RecordType];

/** The feature whose level says which record versions a directory may hold. */
export const LEVEL_FEATURE = 'metadata.version';
export const Level = {
  oldest: 7,
  withTaggedOffsets: 11,
  withDirectories: 17,
  withEligibleLeaders: 23,
  ofNewMetadata: 30,
  withAddressRanges: 32,
  newest: 33,
} as const;

const FRAME_VERSION = 1;
const TYPES = Object.keys(METADATA_RECORDS) as RecordType[];

export function decodeRecord(value: Buffer): MetadataRecord {
  const reader = new Reader(value);
  const [frameVersion, key, version] = [reader.uvarint(), reader.uvarint(), reader.uvarint()];
  const type = TYPES.find((each) => METADATA_RECORDS[each].key === key);
  if (frameVersion !== FRAME_VERSION || !type || version > METADATA_RECORDS[type].maxVersion) {
    throw new KlammError(
      'KLAMM_METADATA_UNSUPPORTED',
      `The metadata log has a record that Kafka 4.4 does not know (type ${key}, version ${version}, frame ` +
        `${frameVersion}). Open the directory with the program that wrote it.`,
    );
  }
  return { type, ...decode(METADATA_RECORDS[type], version, reader) } as MetadataRecord;
}

/** Writes the version that belongs to `level`, so that the Kafka which made the directory can still read it. */
export function encodeRecords(records: readonly MetadataRecord[], level: number): Buffer[] {
  const partitionVersion = level >= Level.withEligibleLeaders ? 2 : level >= Level.withDirectories ? 1 : 0;
  const writer = new Writer();
  return records.map((record) => {
    const layout: RecordLayout = METADATA_RECORDS[record.type];
    const isPartition = record.type === 'Partition' || record.type === 'PartitionChange';
    // Brokers' registrations are written only to etcd, so Kafka never has to read their version.
    const version = isPartition ? partitionVersion : record.type === 'RegisterBroker' ? layout.maxVersion : 0;
    writer.reset();
    for (const number of [FRAME_VERSION, layout.key, version]) writer.uvarint(number);
    encode(layout, version, record, writer);
    return writer.toBuffer();
  });
}

/** The error for a record that the image cannot take. */
export function inconsistent(cause: string): KlammError {
  return new KlammError('KLAMM_METADATA_INCONSISTENT', `The metadata contradicts itself: ${cause}.`);
}

/** A broker's resource name is its node id, or the empty string for the cluster's default. */
export const ResourceType = { topic: 2, broker: 4, group: 32 } as const;

/** What a cluster keeps for itself. No client sees these, and an older broker carries them along unread. */
export const OwnResourceType = { brokerFile: 100, deletedOffsets: 101 } as const;

/** A null value removes the config. */
export function configRecord(
  resourceType: number,
  resourceName: string,
  name: string,
  value: string | null,
): RecordOf<'Config'> {
  return { type: 'Config', resourceType, resourceName, name, value };
}
