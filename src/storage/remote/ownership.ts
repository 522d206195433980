// One node writes to a cluster's part of the store. A restored node has the same cluster id, and may be a drill beside
// a live broker, so it takes over only if that one has stayed silent. Until then, or if it has not, it only reads.
// The brokers of a cluster on etcd are one owner together, and each writes for the partitions that it leads.
import type { RemoteConfig } from '../../config/remote-config.ts';
import { STORE_ID } from '../../config/remote-marks.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { coalesce } from '../../platform/semaphore.ts';
import type { StoredObject } from '../../platform/stores/object-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ownersPrefix, topicsPrefix } from './keys.ts';
import type { RemoteStorage } from './remote-storage.ts';

/** A cluster's owner object has this in place of a directory id. */
const BROKERS = 'brokers';
const MAX_BEAT_INTERVAL_MS = 60_000;

/** What an owner's object holds: a sign of life, and what a restore needs to know of the node. */
export interface OwnerNote {
  readonly beat: string;
  readonly nodeId: number;
  readonly nextProducerId: number;
}

export interface Owner {
  readonly key: string;
  readonly generation: number;
  readonly directoryId: Uuid;
  /** The directory ids of the earlier owners. */
  readonly formerIds: readonly Uuid[];
}

/** A cluster recognises its store by an object of this name among the owners. */
export const storeMarkName = (storeId: string): string => `store.${storeId}`;

export async function findOwner(remoteStorage: RemoteStorage, clusterId: string): Promise<Owner | undefined> {
  const prefix = ownersPrefix(clusterId);
  return ownerAmong(prefix, (await remoteStorage.list(prefix)).objects);
}

function ownerAmong(prefix: string, objects: readonly StoredObject[]): Owner | undefined {
  const names = objects.map(({ name }) => name).filter((name) => /^\d{10}\.[\w-]+$/.test(name));
  const name = names.sort().pop();
  if (name === undefined) return undefined;
  const formerIds = names.map((former) => former.slice(11));
  return { key: prefix + name, generation: Number(name.slice(0, 10)), directoryId: name.slice(11), formerIds };
}

export interface OwnershipParts {
  machine: Machine;
  config: RemoteConfig;
  remoteStorage: RemoteStorage;
  clusterId: string;
  directoryId: Uuid;
  replacesBeat: string | undefined;
  isMember: boolean;
  wasMember: boolean;
  ledgerPath: string;
  /** Whether the ledger names a topic. */
  hasStoredTopics(): boolean;
  /** The store id that the metadata names, if any. */
  storeId(): string | undefined;
  describe(): Omit<OwnerNote, 'beat'>;
}

export function beatIntervalMs({ takeoverMs }: RemoteConfig): number {
  return Math.min(MAX_BEAT_INTERVAL_MS, takeoverMs / 5);
}

/** The returned function resolves if this node may write, according to a listing that began after the call. */
export function ownership(parts: OwnershipParts): () => Promise<void> {
  const { machine, config, remoteStorage, clusterId } = parts;
  const directoryId = parts.isMember ? BROKERS : parts.directoryId;
  let { replacesBeat } = parts;
  const { clock, random, logger } = machine;
  const startedMs = clock.monotonicMs();
  let beatDueAtMs = -Infinity;

  async function beat(key: string): Promise<void> {
    await remoteStorage.write(key, { beat: random.bytes(8).toString('hex'), ...parts.describe() } satisfies OwnerNote);
    beatDueAtMs = clock.monotonicMs() + beatIntervalMs(config);
  }

  async function expectSilent({ key, directoryId: ownerId, formerIds }: Owner): Promise<void> {
    const onlyReads = 'This broker reads the store, but uploads and deletes nothing.';
    const lastBeat = (await remoteStorage.read<OwnerNote>(key))?.beat ?? '';
    // A broker that has left its cluster replaces that cluster.
    if (parts.wasMember && ownerId === BROKERS) replacesBeat ??= lastBeat;
    if (lastBeat !== replacesBeat) {
      // A drill must never be told to delete the key of the live broker.
      const advice = formerIds.includes(directoryId)
        ? `That broker took over from this one. If it was only a drill, stop it and delete ${key}.`
        : 'In a drill that is as it should be. To replace that broker, stop it and restore again.';
      const message = `Another broker of cluster ${clusterId} writes to ${config.store.url}. ${onlyReads} ${advice}`;
      throw new KlammError('KLAMM_REMOTE_NOT_OWNER', message);
    }
    if (clock.monotonicMs() - startedMs >= config.takeoverMs) return;
    const until = `until the one that it replaces has been silent for ${config.takeoverMs} ms (klamm.remote.takeover.ms)`;
    throw new KlammError('KLAMM_REMOTE_NOT_OWNER', `${onlyReads.slice(0, -1)} ${until}.`);
  }

  /** Uploads to a mistyped prefix, or under a missing mount, would split the only copy between two places. */
  async function expectSameStore(): Promise<void> {
    if (!parts.hasStoredTopics() || (await remoteStorage.list(topicsPrefix(clusterId))).objects.length > 0) return;
    const fault = `${config.store.url} holds nothing of cluster ${clusterId}, though this broker has stored topics.`;
    const anew = `To begin again there, without what was uploaded, stop the broker and delete ${parts.ledgerPath}.`;
    throw new KlammError('KLAMM_REMOTE_EMPTY', `${fault} Check klamm.remote.url, or put the objects there. ${anew}`);
  }

  /** A broker with a new disk has no ledger, so in a cluster the metadata knows the store. */
  async function listOwners(): Promise<Owner | undefined> {
    const [storeId, prefix] = [parts.storeId(), ownersPrefix(clusterId)];
    const { objects } = await remoteStorage.list(prefix);
    if (storeId === undefined || objects.some(({ name }) => name === storeMarkName(storeId)))
      return ownerAmong(prefix, objects);
    const fault = `${config.store.url} is not the store that cluster ${clusterId} uploads to: it lacks ${prefix}${storeMarkName(storeId)}.`;
    const anew = `To begin again there, without what was uploaded, delete the cluster's config ${STORE_ID}.`;
    throw new KlammError('KLAMM_REMOTE_EMPTY', `${fault} Check klamm.remote.url, or put the objects there. ${anew}`);
  }

  return coalesce(async () => {
    // If two nodes claim one generation at once, the second listing tells one of them that it has lost.
    for (let hasClaimed = false; ; hasClaimed = true) {
      const owner = await listOwners();
      if (owner?.directoryId === directoryId) return clock.monotonicMs() >= beatDueAtMs ? beat(owner.key) : undefined;
      if (!owner) await expectSameStore();
      // The node that a cluster has grown from hands over at once.
      if (owner && owner.directoryId !== parts.directoryId) await expectSilent(owner);
      if (hasClaimed)
        throw new KlammError('KLAMM_REMOTE_FAILED', `${config.store.url} does not list what it was given.`);
      await beat(`${ownersPrefix(clusterId)}${String((owner?.generation ?? 0) + 1).padStart(10, '0')}.${directoryId}`);
      if (owner) logger.info(`This broker has taken over ${config.store.url} from the one that it replaces.`);
    }
  });
}
