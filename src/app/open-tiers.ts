import type { BrokerContext } from '../broker/context.ts';
import { topicValue } from '../config/precedence.ts';
import { isTiered, type RemoteConfig, resolveRemoteConfig, type StoreConfig } from '../config/remote-config.ts';
import { ResourceType } from '../metadata/config-records.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { threadService } from '../platform/service.ts';
import type { RemoteIo } from '../tiering/io/remote-io.ts';
import { type TieredTopic, Tiers } from '../tiering/tiers.ts';

/** A restore must not put a topic under a default that deletes what the old broker's default kept. */
const INHERITED = ['retention.ms', 'retention.bytes'];
/** A thread that is busy starting, or loading an SDK, is not stuck. */
const MIN_STALL_MS = 10_000;

export interface TiersOptions {
  /** Its disk is the one that the logs use. */
  machine: Machine;
  broker: BrokerContext;
  config: RemoteConfig;
  directory: string;
  openIo: ((store: StoreConfig) => RemoteIo) | undefined;
}

/** Its thread is `remote-thread.js` beside the bundle, so it runs only from a build. */
function onThread(store: StoreConfig): RemoteIo {
  const stallMs = Math.max(MIN_STALL_MS, 2 * store.timeoutMs);
  const stalled = new KlammError('KLAMM_REMOTE_FAILED', `${store.url} has not answered for ${stallMs} ms.`);
  return threadService({ entry: new URL('./remote-thread.js', import.meta.url), data: store, stallMs, stalled });
}

/** Gives every tiered log its remote part, and keeps that so as the metadata changes. */
export async function openTiers({
  machine,
  broker,
  config,
  directory,
  openIo = onThread,
}: TiersOptions): Promise<Tiers> {
  const { controller, replicas, storage, clusterId } = broker;
  const { image } = controller;
  const settingsOf = (topic: string): ReadonlyMap<string, string> => image.configs(ResourceType.topic, topic);

  function topics(): TieredTopic[] {
    return [...replicas.byName.values()].flatMap(({ name, id, partitions }) => {
      if (!isTiered(settingsOf(name))) return [];
      const leaderEpoch = partitions.reduce((max, each) => Math.max(max, each.image.leaderEpoch), 0);
      const own = settingsOf(name);
      const inherited = INHERITED.flatMap((key) =>
        own.has(key) ? [] : [[key, String(topicValue(key, own, broker.layers))]],
      );
      const settings = { settings: Object.fromEntries(own), inherited: Object.fromEntries(inherited) };
      return {
        note: { name, id, partitionCount: partitions.length, leaderEpoch, ...settings },
        logs: partitions.flatMap(({ stored }) => stored ?? []),
      };
    });
  }

  const tiers = new Tiers({
    machine,
    io: openIo(config.store),
    config,
    clusterId,
    directory: { path: directory, id: broker.metadataDirectoryId },
    topics,
    termOf:
      replicas.replication && (({ topic, partition }) => replicas.byName.get(topic)?.partitions[partition]?.leadership),
    isDisowned(id) {
      const name = image.topicsById.get(id)?.name;
      if (name === undefined) return true;
      const own = settingsOf(name);
      return !isTiered(own) && topicValue('remote.log.delete.on.disable', own, broker.layers) === true;
    },
    describeNode: () => ({ nodeId: broker.config.nodeId, nextProducerId: image.nextProducerId }),
  });
  const update = (): Promise<void> => tiers.update(resolveRemoteConfig(broker.layers) ?? config);
  await update().catch(async (error: unknown) => {
    await tiers.close();
    throw error;
  });
  controller.subscribe(update);
  if (replicas.replication) replicas.replication.tiers = tiers;
  storage.dueWork.push(async ({ log }) => log !== undefined && tiers.catchUp(log));
  return tiers;
}
