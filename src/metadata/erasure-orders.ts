// An order to erase is stored as configs of the broker that `stored-configs.ts` describes, since Kafka and earlier
// releases keep those and no client can see or alter them:
//
//   name    erasure.ORDER_ID.N
//   value   part N of a `StoredErasureOrder`, in base64
//
// All of an order's parts are written in one change, and removed in one.

import type { Uuid } from '../platform/uuid.ts';
import { decode, encode } from '../protocol/codec.ts';
import { StoredErasureOrder } from '../protocol/erasure-messages.ts';
import type { Decoded } from '../protocol/layout.ts';
import { Reader } from '../protocol/reader.ts';
import { Writer } from '../protocol/writer.ts';
import type { MetadataImage } from './image.ts';
import { configRecord, type MetadataRecord, ResourceType } from './records.ts';
import { HOLDER } from './stored-configs.ts';

const PART_NAME = /^erasure\.([\w-]{22})\.\d+$/;
/** Kafka reads no config value of more than 32,767 bytes. */
const PART_LENGTH = 32_000;

/** Where a partition's log ended when an erasure was ordered. Records of earlier epochs came before it too. */
export interface OrderedEnd {
  readonly endOffset: number;
  readonly leaderEpoch: number;
}

export interface ErasureOrder extends Omit<Decoded<typeof StoredErasureOrder>, 'topics'> {
  readonly id: Uuid;
  /** Each topic's id gives the ends of the partitions that it had. */
  readonly ends: ReadonlyMap<Uuid, readonly OrderedEnd[]>;
}

const partNameOf = (id: Uuid, index: number): string => `erasure.${id}.${index}`;
const partsIn = (image: MetadataImage): ReadonlyMap<string, string> => image.configs(ResourceType.broker, HOLDER);

export function isErasureRecord(record: MetadataRecord): boolean {
  if (record.type !== 'Config' || record.resourceType !== ResourceType.broker) return false;
  return record.resourceName === HOLDER && PART_NAME.test(record.name);
}

function partsOf(parts: ReadonlyMap<string, string>, id: Uuid): string[] {
  const own: string[] = [];
  for (let part = parts.get(partNameOf(id, 0)); part !== undefined; part = parts.get(partNameOf(id, own.length))) {
    own.push(part);
  }
  return own;
}

export function encodeOrder({ ends, ...order }: ErasureOrder): string {
  const writer = new Writer();
  encode(StoredErasureOrder, 0, { ...order, topics: [...ends].map(([id, each]) => ({ id, ends: each })) }, writer);
  return writer.toBuffer().toString('base64');
}

export function storingRecords(order: ErasureOrder): MetadataRecord[] {
  const text = encodeOrder(order);
  return Array.from({ length: Math.ceil(text.length / PART_LENGTH) }, (_, index) => {
    const part = text.slice(index * PART_LENGTH, (index + 1) * PART_LENGTH);
    return configRecord(ResourceType.broker, HOLDER, partNameOf(order.id, index), part);
  });
}

export function forgettingRecords(image: MetadataImage, id: Uuid): MetadataRecord[] {
  return partsOf(partsIn(image), id).map((_, index) =>
    configRecord(ResourceType.broker, HOLDER, partNameOf(id, index), null),
  );
}

/** The orders in an image. Each is decoded once. */
export class ErasureOrders {
  readonly #image: MetadataImage;
  #parts: ReadonlyMap<string, string> | undefined;
  #byId: ReadonlyMap<Uuid, ErasureOrder> = new Map();

  constructor(image: MetadataImage) {
    this.#image = image;
  }

  /** The oldest order comes first. The map is another one after each change. */
  get byId(): ReadonlyMap<Uuid, ErasureOrder> {
    const parts = partsIn(this.#image);
    if (parts === this.#parts) return this.#byId;
    const ids = new Set([...parts.keys()].flatMap((name) => PART_NAME.exec(name)?.[1] ?? []));
    const orders = [...ids].map((id) => this.#byId.get(id) ?? decodeOrder(id, partsOf(parts, id).join('')));
    orders.sort((a, b) => a.orderedAtMs - b.orderedAtMs);
    [this.#parts, this.#byId] = [parts, new Map(orders.map((order) => [order.id, order]))];
    return this.#byId;
  }

  /** The room that an order takes in the metadata. */
  sizeOf(id: Uuid): number {
    return partsOf(partsIn(this.#image), id).reduce((sum, { length }) => sum + length, 0);
  }
}

export function decodeOrder(id: Uuid, text: string): ErasureOrder {
  const { topics, ...order } = decode(StoredErasureOrder, 0, new Reader(Buffer.from(text, 'base64')));
  return { ...order, id, ends: new Map(topics.map((topic) => [topic.id, topic.ends])) };
}
