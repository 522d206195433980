// A cluster's backups lie under `backup.CLUSTER_ID/` in a store:
//
//   manifests/NUMBER-RANDOM    a `Manifest`. A backup exists from the moment that this does, which is written last
//   data/NUMBER-RANDOM.log     a chunk: whole batches of one partition, as a fetch gives them. It never changes, and
//                              any number of manifests name it. NUMBER is that of the backup which wrote it
//   erasures/ORDER_ID          an order to erase, as `encodeOrder` gives it
//   max-ages                   the topics' maximum ages when the cluster last reached the store
//   progress                   what an unfinished backup has copied
//
// All but the chunks are documents: a line "klamm-backup VERSION CHECKSUM", and then the JSON that the checksum covers.
// A reader ignores the fields that it does not know, so the version rises only if that would give a wrong result.

import { crcOnward } from '../../platform/crc32c.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Uuid } from '../../platform/uuid.ts';

const VERSION = 1;
const HEAD = /^klamm-backup (\d{1,9}) ([\da-f]{16})\n/;
const MAX_HEAD_BYTES = 64;

export interface Chunk {
  readonly name: string;
  /** It has the batches that end at or beyond the first of these offsets, and below the second. */
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly checksum: string;
  /** Its records had all arrived by this time. */
  readonly cutMs: number;
  /** The last batch's offset, size, leader epoch and checksum, which tell whether a log still has this history. */
  readonly lastBatch: string;
}

export interface PartitionCopy {
  readonly topicId: Uuid;
  readonly partition: number;
  readonly leaderEpoch: number;
  /** The first chunk may begin below the start, and the last may end below the end. */
  readonly startOffset: number;
  readonly endOffset: number;
  /** Compaction may have removed records below this offset. */
  readonly cleanedOffset: number;
  /** A digest of the orders to erase that had been given when it was read. */
  readonly erasures: string;
  /** Each begins where the one before it ends. */
  readonly chunks: readonly Chunk[];
}

export interface Manifest {
  readonly id: string;
  readonly clusterId: string;
  readonly cutMs: number;
  /** Records of Kafka's metadata log in base64, without those of partitions, brokers and orders to erase. */
  readonly metadata: readonly string[];
  /** By topic id, the values that the configs which delete records had, whoever had set them. */
  readonly policies: Readonly<Record<Uuid, Readonly<Record<string, string>>>>;
  /** These orders to erase were in the store when it was finished. */
  readonly orderIds: readonly Uuid[];
  readonly partitions: readonly PartitionCopy[];
}

export interface Progress {
  /** The number of the backup that it is to become. */
  readonly number: number;
  readonly isFull: boolean;
  readonly partitions: readonly PartitionCopy[];
}

/** Milliseconds, by topic id. */
export type MaxAges = Readonly<Record<Uuid, number>>;

export const MAX_AGE = 'klamm.retention.max.ms';

export function maxAgesOf(policies: Manifest['policies']): MaxAges {
  const all = Object.entries(policies).map(([topicId, own]) => [topicId, Number(own[MAX_AGE])] as const);
  return Object.fromEntries(all.filter(([, ageMs]) => ageMs > 0 && Number.isSafeInteger(ageMs)));
}

export const keyOf = ({ topicId, partition }: Pick<PartitionCopy, 'topicId' | 'partition'>): string =>
  `${topicId} ${partition}`;

/** Backups are ordered by their numbers, since a clock can be set back. */
export const numberOf = (name: string): number => Number.parseInt(name, 10);

/** CRC-32C and then CRC-32. Their 64 bits also serve to tell whether a chunk has changed. */
export class Checksum {
  #first = 0;
  #second = 0;

  add(bytes: Uint8Array): this {
    this.#first = crcOnward('crc32c', this.#first, bytes);
    this.#second = crcOnward('crc32', this.#second, bytes);
    return this;
  }

  get text(): string {
    return [this.#first, this.#second].map((crc) => crc.toString(16).padStart(8, '0')).join('');
  }
}

export function damaged(where: string, fault: string): KlammError {
  return new KlammError('KLAMM_BACKUP_DAMAGED', `${where} ${fault}.`);
}

export function encodeDocument(value: unknown): Buffer {
  const json = Buffer.from(JSON.stringify(value));
  return Buffer.concat([Buffer.from(`klamm-backup ${VERSION} ${new Checksum().add(json).text}\n`), json]);
}

export function decodeDocument<T>(bytes: Buffer, where: string): T {
  const [head, version, checksum] = HEAD.exec(bytes.toString('latin1', 0, MAX_HEAD_BYTES)) ?? [];
  if (head === undefined) throw damaged(where, 'does not begin as a document of a backup does');
  if (Number(version) > VERSION) {
    const message = `${where} has version ${version}, and this release reads up to ${VERSION}. Use a later release.`;
    throw new KlammError('KLAMM_NEWER_FORMAT', message);
  }
  const json = bytes.subarray(head.length);
  if (Number(version) < 1 || new Checksum().add(json).text !== checksum)
    throw damaged(where, 'does not match its checksum');
  return JSON.parse(json.toString());
}
