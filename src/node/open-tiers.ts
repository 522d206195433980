import { resolveStorageConfig } from '../config/broker-config.ts';
import { brokerValue, isDeletionHeld, topicValue } from '../config/precedence.ts';
import { type RemoteConfig, resolveRemoteConfig } from '../config/remote-config.ts';
import { remoteModeOf, STORE_ID } from '../config/remote-marks.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import type { BrokerContext } from '../server/context.ts';
import { type RemoteIo, startRemoteIo } from '../storage/remote/io/remote-io.ts';
import type { TopicState } from '../storage/remote/parts.ts';
import { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';

/** A restore must not put a topic under a default that deletes what the old broker's default kept. */
const INHERITED = ['retention.ms', 'retention.bytes'];

export interface TiersOptions {
  /** This machine's disk is the one that the logs use. */
  machine: Machine;
  broker: BrokerContext;
  /** This is undefined if remote storage is off. */
  config: RemoteConfig | undefined;
  directory: string;
  /** The remote tier opens on a running broker, none of whose topics was tiered until now. */
  wasUntiered?: boolean;
}

/** With remote storage off, a tiered log still has a remote part, and every read of it fails. */
function withoutStore({ layers }: BrokerContext): { config: RemoteConfig; io: RemoteIo } {
  const file = new Map(layers.file).set('remote.log.storage.system.enable', 'true').set('klamm.remote.url', 'file:///');
  const advice = 'Set remote.log.storage.system.enable=true and klamm.remote.url.';
  const rejection = new KlammError('KLAMM_REMOTE_FAILED', `Remote storage is off on this broker. ${advice}`);
  const io = { call: () => Promise.reject(rejection) as never, close: async () => {} };
  return { config: resolveRemoteConfig({ ...layers, file }) as RemoteConfig, io };
}

/** Gives every tiered log its remote part, and keeps that so as the metadata changes. */
export async function openTiers({
  machine,
  broker,
  config: given,
  directory,
  wasUntiered = false,
}: TiersOptions): Promise<RemoteLogManager> {
  const { controller, replicas, clusterId } = broker;
  const { image } = controller;
  const configsOf = (topic: string): ReadonlyMap<string, string> => image.configs(ResourceType.topic, topic);

  const { config, io } = given ? { config: given, io: startRemoteIo(machine, given.store) } : withoutStore(broker);

  function topics(): TopicState[] {
    return [...replicas.byName.values()].map(({ name, id, partitions }) => {
      const own = configsOf(name);
      const [mode, logs] = [remoteModeOf(own), partitions.flatMap(({ stored }) => stored ?? [])];
      if (!mode.isTiered) return { id, mode, logs, note: undefined };
      const leaderEpoch = partitions.reduce((max, each) => Math.max(max, each.image.leaderEpoch), 0);
      const inherited = INHERITED.flatMap((key) =>
        own.has(key) ? [] : [[key, String(topicValue(key, own, broker.layers))]],
      );
      const settings = { settings: Object.fromEntries(own), inherited: Object.fromEntries(inherited) };
      const { generation } = mode;
      return {
        id,
        mode,
        logs,
        note: { name, id, partitionCount: partitions.length, leaderEpoch, generation, ...settings },
      };
    });
  }

  const storeId = (): string | undefined =>
    String(image.configs(ResourceType.broker, '').get(STORE_ID) ?? brokerValue(STORE_ID, broker.layers) ?? '') ||
    undefined;

  const tiers = new RemoteLogManager({
    machine,
    io,
    isOff: !given,
    wasUntiered,
    config,
    clusterId,
    directory: { path: directory, id: broker.metadataDirectoryId },
    topics,
    termOf:
      replicas.replication &&
      (({ topic, partition }) => replicas.byName.get(topic)?.partitions[partition]?.leaderState),
    isDeleted: (id) => !image.topicsById.has(id),
    isDeletionHeld: () => isDeletionHeld({ ...broker.layers, cluster: image.configs(ResourceType.broker, '') }),
    storeId,
    nameStore: (id) =>
      controller.change(() => ({
        records: storeId() === undefined ? [configRecord(ResourceType.broker, '', STORE_ID, id)] : [],
        result: undefined,
      })),
    cleanerConfig: () => resolveStorageConfig(broker.layers).cleaner,
    maySplit: () => !broker.layers.earlierBrokerIds?.length,
    describeNode: () => ({ nodeId: broker.config.nodeId, nextProducerId: image.nextProducerId }),
  });
  const update = (): Promise<void> => tiers.update(resolveRemoteConfig(broker.layers) ?? config);
  await update().catch(async (error: unknown) => {
    await tiers.close();
    throw error;
  });
  controller.subscribe(update);
  replicas.useRemoteStorage(tiers);
  return tiers;
}
