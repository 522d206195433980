// Finds, lists and checks the backups at a URL. It only reads.

import { formatTime } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { bytesOf } from '../../platform/lists.ts';
import type { StoredObject } from '../../platform/stores/object-store.ts';
import { contentsOf } from './contents.ts';
import { type Chunk, damaged, type Manifest, numberOf } from './manifest.ts';
import { type BackupStore, CHUNK_BYTES, type ClusterBackups, damagedOrder, inLanes, sharedBuffer } from './store.ts';

const VERIFYING_LANES = 4;

export interface Choice {
  readonly clusterId?: string | undefined;
  /** A backup's id, or only its number. */
  readonly backupId?: string | undefined;
}

export interface Series {
  readonly backups: ClusterBackups;
  /** The oldest comes first, and there is at least one. */
  readonly manifests: readonly StoredObject[];
}

export interface BackupSummary {
  readonly id: string;
  readonly clusterId: string;
  /** These are null if the manifest is damaged. */
  readonly cutMs: number | null;
  readonly topicCount: number | null;
  readonly sizeBytes: number | null;
  /** What no earlier backup in the list has. */
  readonly addedBytes: number | null;
  readonly faults: string[];
}

const noBackup = (message: string): KlammError => new KlammError('KLAMM_NO_BACKUP', message);

const isNamed = ({ name }: StoredObject, id: string): boolean => name === id || `${numberOf(name)}` === id;

async function allSeries(store: BackupStore, { clusterId }: Choice): Promise<Series[]> {
  const all: Series[] = [];
  for (const backups of await store.clusters()) {
    const manifests = (clusterId ?? backups.clusterId) === backups.clusterId ? await backups.listManifests() : [];
    if (manifests.length > 0) all.push({ backups, manifests });
  }
  return all;
}

async function expectSeries(store: BackupStore, choice: Choice): Promise<Series[]> {
  const { clusterId, backupId } = choice;
  const all = (await allSeries(store, choice)).filter(
    ({ manifests }) => backupId === undefined || manifests.some((each) => isNamed(each, backupId)),
  );
  if (all.length > 0) return all;
  const [url, clusters] = [store.config.url, await store.clusters()];
  const parent = /^(.*)\/backup\.[\w-]+(\/\w+)?$/.exec(url)?.[1];
  if (clusters.length === 0 && parent) throw noBackup(`${url} is a part of the backups in ${parent}. Give that URL.`);
  if (clusters.length === 0) throw noBackup(`${url} has no backups. Give the URL that klamm backup --to was given.`);
  if ((clusterId ?? backupId) === undefined)
    throw noBackup(`${url} has only a backup that was not finished. Run klamm backup again, and it carries on.`);
  const what = `${backupId === undefined ? '' : ` ${backupId}`}${clusterId === undefined ? '' : ` of cluster ${clusterId}`}`;
  throw noBackup(`${url} has no backup${what}. See klamm backup --list.`);
}

/** Gives one cluster's backups, up to the one that is named. */
export async function chooseSeries(store: BackupStore, choice: Choice): Promise<Series> {
  const [all, { backupId }] = [await expectSeries(store, choice), choice];
  if (all.length > 1) {
    const named = all.map(({ backups, manifests }) => {
      return `${backups.clusterId} (last written at ${formatTime((manifests.at(-1) as StoredObject).modifiedMs)})`;
    });
    throw noBackup(`Choose one of the clusters in ${store.config.url} with --cluster-id: ${named.join('; ')}.`);
  }
  const { backups, manifests } = all[0] as Series;
  const last = manifests.findLastIndex((each) => backupId === undefined || isNamed(each, backupId));
  return { backups, manifests: manifests.slice(0, last + 1) };
}

/** What shows without reading a chunk: the objects that a manifest names, and that are missing or short. */
export async function findMissing(backups: ClusterBackups): Promise<(needs: Needs) => KlammError[]> {
  const [sizes, orderIds] = [await backups.listChunks(), new Set(await backups.listOrderIds())];
  return (needs) => [
    ...needs.chunks.flatMap((chunk) => backups.faultOf(chunk, sizes.get(chunk.name)) ?? []),
    ...needs.orderIds.flatMap((id) =>
      orderIds.has(id) ? [] : damagedOrder(damaged(backups.whereIs(`erasures/${id}`), 'is missing'), id),
    ),
  ];
}

interface Needs extends Pick<Manifest, 'orderIds'> {
  readonly chunks: readonly Chunk[];
}

async function faultIn(reading: Promise<unknown>): Promise<string | undefined> {
  try {
    return void (await reading);
  } catch (error) {
    if (codeOf(error) !== 'KLAMM_BACKUP_DAMAGED') throw error;
    return (error as Error).message;
  }
}

export interface Survey extends Choice {
  /** Every chunk is read, once however many backups name it. */
  readonly verifies: boolean;
  onProgress?(doneBytes: number): void;
}

export async function surveyBackups(store: BackupStore, survey: Survey): Promise<BackupSummary[]> {
  const isAnyWelcome = !survey.verifies && (survey.clusterId ?? survey.backupId) === undefined;
  const summaries: BackupSummary[] = [];
  const buffers = survey.verifies ? Array.from({ length: VERIFYING_LANES }, () => sharedBuffer(CHUNK_BYTES)) : [];
  let doneBytes = 0;
  for (const { backups, manifests } of await (isAnyWelcome ? allSeries : expectSeries)(store, survey)) {
    const { clusterId } = backups;
    const missingOf = await findMissing(backups);
    const shared = [await faultIn(backups.readOrders()), await faultIn(backups.readMaxAges())];
    const seen = new Map<string, string | undefined>();
    for (const object of manifests) {
      if (survey.backupId !== undefined && !isNamed(object, survey.backupId)) continue;
      const reading = backups.readManifest(object);
      const fault = await faultIn(reading);
      if (fault !== undefined) {
        const unknown = { cutMs: null, topicCount: null, sizeBytes: null, addedBytes: null };
        summaries.push({ id: object.name, clusterId, ...unknown, faults: [fault] });
        continue;
      }
      const { manifest, topics } = contentsOf(await reading);
      const chunks = manifest.partitions.flatMap((copy) => copy.chunks);
      const added = chunks.filter(({ name }) => !seen.has(name));
      for (const { name } of added) seen.set(name, undefined);
      await inLanes(added, buffers.length, (lane) => async (chunk) => {
        seen.set(chunk.name, await faultIn(backups.readChunk(chunk, buffers[lane] as Buffer)));
        doneBytes += chunk.sizeBytes;
        survey.onProgress?.(doneBytes);
      });
      const missing = missingOf({ ...manifest, chunks }).map(({ message }) => message);
      const faults = new Set([...shared, ...missing, ...chunks.map(({ name }) => seen.get(name))]);
      summaries.push({
        id: manifest.id,
        clusterId,
        cutMs: manifest.cutMs,
        topicCount: topics.filter(({ name }) => !isInternalTopic(name)).length,
        sizeBytes: bytesOf(chunks),
        addedBytes: bytesOf(added),
        faults: [...faults].flatMap((each) => each ?? []),
      });
    }
  }
  return summaries;
}
