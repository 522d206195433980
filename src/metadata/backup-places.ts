// The places with a cluster's backups are stored as configs of the broker that `stored-configs.ts` describes:
//
//   backup.place.DIGEST   a `KnownPlace`, as JSON
//   backup.forgotten      the id of the latest order to erase that has been forgotten

import { nodeCrypto } from '../platform/lazy.ts';
import type { Uuid } from '../platform/uuid.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { MetadataImage } from './image.ts';
import { configRecord, type MetadataRecord, ResourceType } from './records.ts';
import { HOLDER } from './stored-configs.ts';

const PLACE = 'backup.place.';
const FORGOTTEN = 'backup.forgotten';
const MAX_PLACES = 100;
const MAX_NOTED_ORDERS = 2000;
const MAX_PLACE_BYTES = 4096;

export interface BackupPlace {
  readonly url: string;
  readonly endpoint: string | null;
  readonly region: string | null;
  /** A restored cluster also knows the places of the cluster that it comes from. */
  readonly clusterId: string;
}

export interface KnownPlace extends BackupPlace {
  /** The time of the latest finished backup's cut, or -1. */
  readonly cutMs: number;
  /** The first characters of the ids of the orders to erase that this backup has left there. */
  readonly orders: readonly string[];
}

/** With ids of this length, the most orders that a cluster stores fit in one config. */
export const shortIdOf = (id: Uuid): string => id.slice(0, 10);

const configsIn = (image: MetadataImage): ReadonlyMap<string, string> => image.configs(ResourceType.broker, HOLDER);

function nameOf({ url, endpoint, clusterId }: BackupPlace): string {
  const digest = nodeCrypto()
    .createHash('sha256')
    .update(JSON.stringify([url, endpoint, clusterId]));
  return PLACE + digest.digest('hex').slice(0, 32);
}

export function knownPlaces(image: MetadataImage): KnownPlace[] {
  return [...configsIn(image)].flatMap(([name, text]) => (name.startsWith(PLACE) ? JSON.parse(text) : []));
}

function placeRecord({ url, endpoint, region, clusterId, cutMs, orders }: KnownPlace): MetadataRecord {
  const place = { url, endpoint, region, clusterId, cutMs, orders: orders.slice(-MAX_NOTED_ORDERS) };
  return configRecord(ResourceType.broker, HOLDER, nameOf(place), JSON.stringify(place));
}

/** A tool that writes new metadata takes these along, or later erasures would not reach the backups. */
export function isPlaceRecord(record: MetadataRecord): boolean {
  if (record.type !== 'Config' || record.resourceType !== ResourceType.broker) return false;
  return record.resourceName === HOLDER && (record.name.startsWith(PLACE) || record.name === FORGOTTEN);
}

export function notingRecords(image: MetadataImage, place: KnownPlace): MetadataRecord[] {
  if (configsIn(image).has(nameOf(place))) return place.cutMs < 0 ? [] : [placeRecord(place)];
  if (Buffer.byteLength(JSON.stringify({ ...place, orders: [] })) > MAX_PLACE_BYTES)
    throw new ApiError(ErrorCode.INVALID_REQUEST, `A backup's address may have at most ${MAX_PLACE_BYTES} bytes.`);
  if (knownPlaces(image).length < MAX_PLACES) return [placeRecord(place)];
  const advice = 'Use one URL for many backups, and drop a place that is gone with klamm backup --forget --to URL.';
  throw new ApiError(
    ErrorCode.POLICY_VIOLATION,
    `The cluster has backups in ${MAX_PLACES} places, the most. ${advice}`,
  );
}

export function forgettingPlaceRecords(image: MetadataImage, url: string): MetadataRecord[] {
  const known = knownPlaces(image);
  const own = known.filter((place) => place.url === url);
  if (own.length > 0) return own.map((place) => configRecord(ResourceType.broker, HOLDER, nameOf(place), null));
  const others = known.length > 0 ? ` It knows ${known.map((place) => place.url).join(', ')}.` : '';
  throw new ApiError(ErrorCode.RESOURCE_NOT_FOUND, `The cluster knows of no backups in ${url}.${others}`);
}

/** An order may come and go between two backups, and the second must not build on what the first has copied. */
export function forgottenOrderRecords(image: MetadataImage, id: Uuid): MetadataRecord[] {
  return knownPlaces(image).length > 0 ? [configRecord(ResourceType.broker, HOLDER, FORGOTTEN, id)] : [];
}

export function latestForgottenOrder(image: MetadataImage): Uuid | undefined {
  return configsIn(image).get(FORGOTTEN);
}
