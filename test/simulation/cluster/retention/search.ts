// Searches bytes as an auditor would, with no knowledge of formats: each record has a tag that occurs nowhere else.
import { HEADER_BYTES, hasValidChecksum } from '../../../../src/record/header.ts';
import type { Broker, Cluster } from '../cluster.ts';
import { type PartitionModel, type Sent, TAG, TAG_START } from '../model.ts';

const BLOCK_BYTES = 4096;
const MAX_TAG_BYTES = 48;

export interface Find {
  model: PartitionModel;
  record: Sent;
  path: string;
}

export class Search {
  readonly #models: Map<string, PartitionModel>;
  /** A file that grows or is replaced gets a new buffer. */
  readonly #known = new WeakMap<Buffer, Omit<Find, 'path'>[]>();

  constructor(models: PartitionModel[]) {
    this.#models = new Map(models.map((model) => [model.name, model]));
  }

  onDisk({ disk }: Broker): Find[] {
    const finds: Find[] = [];
    disk.walk((path, bytes) => bytes && this.#add(finds, path, bytes));
    return finds;
  }

  inStore({ objects }: Cluster): Find[] {
    const finds: Find[] = [];
    for (const [key, { bytes }] of objects.objects) this.#add(finds, key, bytes);
    return finds;
  }

  #add(finds: Find[], path: string, bytes: Buffer) {
    if (!this.#known.has(bytes)) this.#known.set(bytes, this.#read(bytes));
    for (const { model, record } of this.#known.get(bytes)) finds.push({ model, record, path });
  }

  #read(bytes: Buffer) {
    const found = new Map<Sent, PartitionModel>();
    for (let at = bytes.indexOf(TAG_START); at >= 0; at = bytes.indexOf(TAG_START, at + 1)) {
      const [, name, id] = TAG.exec(bytes.toString('latin1', at, at + MAX_TAG_BYTES)) ?? [];
      const model = this.#models.get(name);
      if (model?.sent[id]) found.set(model.sent[id], model);
    }
    return [...found].map(([record, model]) => ({ model, record }));
  }
}

/** Whether the record lies in a whole batch whose checksum holds. This tries every position, so it is slow. */
export function isInSoundBatch({ disk }: Broker, { model, record, path }: Find): boolean {
  const bytes = disk.bytesOf(path);
  const tagAt = bytes.indexOf(`${TAG_START}${model.name} ${record.id} `);
  for (let at = tagAt - HEADER_BYTES; at >= 0; at--) {
    const end = at + 12 + bytes.readInt32BE(at + 8);
    if (end > tagAt && end <= bytes.length && bytes[at + 16] === 2 && hasValidChecksum(bytes.subarray(at, end)))
      return true;
  }
  return false;
}

/** What `du` would say of the broker's log directory. */
export function usedBytesOf({ disk }: Broker): number {
  let blocks = 0;
  disk.walk((_, bytes) => {
    blocks += bytes ? Math.ceil(bytes.length / BLOCK_BYTES) : 1;
  });
  return blocks * BLOCK_BYTES;
}
