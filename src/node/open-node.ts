import { resolve } from 'node:path';
import { resolveBackupConfig } from '../config/backup-config.ts';
import { budgetUpgradeWarning, resolveBrokerConfig } from '../config/broker-config.ts';
import { resolveClusterConfig } from '../config/cluster-config.ts';
import {
  type ConfigLayers,
  DELETION_HOLD,
  disagreementWarnings,
  isDeletionHeld,
  overriddenWarnings,
  staticLayers,
} from '../config/precedence.ts';
import { isTiered, resolveRemoteConfig } from '../config/remote-config.ts';
import { checkStoredSecurity } from '../config/security-checks.ts';
import { GroupCoordinator } from '../coordinator/group/coordinator.ts';
import { TransactionCoordinator } from '../coordinator/transaction/coordinator.ts';
import type { BrokerLifecycle } from '../metadata/etcd/broker-lifecycle.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { readLayers as layersOf } from '../metadata/layers.ts';
import { ResourceType } from '../metadata/records.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import { BackupHolds } from '../replication/backup-holds.ts';
import { BudgetEnforcer } from '../replication/budget-enforcer.ts';
import { linkTo } from '../replication/cluster-link.ts';
import { Eraser } from '../replication/erasure/eraser.ts';
import { LogMover } from '../replication/log-mover.ts';
import { ReplicaManager } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';
import { FetchSessions } from '../server/fetch/fetch-sessions.ts';
import { BrokerHistory } from '../server/history.ts';
import { createSecurity } from '../server/security.ts';
import { closeShares, loadShares } from '../server/share/load.ts';
import { placementOn } from '../server/topic-creation.ts';
import { createLogContext } from '../storage/log/log-context.ts';
import type { ClaimedDirectory } from '../storage/manager/log-directory.ts';
import { LogManager } from '../storage/manager/log-manager.ts';
import { SideCopyPurger } from '../storage/manager/side-copy-purger.ts';
import { SideCopySweeper } from '../storage/manager/side-copy-sweeper.ts';
import { markRunning } from '../storage/manager/torn-copy.ts';
import { CATALOG_FILE } from '../storage/remote/catalog.ts';
import { MirrorLoader } from './mirror-loader.ts';
import { openSingle, recordDirectories, recordDirectory } from './open-single.ts';

export interface NodeOptions {
  machine: Machine;
  /** These are the properties that `loadConfigs` gives. */
  settings: ReadonlyMap<string, string>;
  descriptorLimit: number;
  /** Runs once the logs are loaded, before retention and cleaning begin. */
  beforeWork?: (broker: BrokerContext) => Promise<void>;
}

export interface OpenNode {
  readonly broker: BrokerContext;
  /** This is undefined on a single node. A cluster's broker is fenced until `serveCluster`. */
  readonly lifecycle: BrokerLifecycle | undefined;
  close(): Promise<void>;
}

/** Opens all of a broker but its listeners. */
export async function openNode({ machine, settings, descriptorLimit, beforeWork }: NodeOptions): Promise<OpenNode> {
  const closers: (() => Promise<void>)[] = [];
  const close = async (): Promise<void> => {
    const last = closers.pop();
    if (last) await last().finally(close);
  };
  try {
    const fileOnly = staticLayers(settings);
    const fixed = resolveBrokerConfig(fileOnly);
    const { nodeId } = fixed;
    const logDirs = fixed.storage.logDirs.map((path) => resolve(path));
    const context = createLogContext(machine, descriptorLimit);
    const cluster = resolveClusterConfig(fileOnly);
    const paths = [...new Set(cluster ? logDirs : [resolve(fixed.metadataLogDir), ...logDirs])];
    const opening = { machine, context, settings, fixed, paths, closers };
    const { claim, controller, lifecycle, loneStartHold } = cluster
      ? await (await import('./open-cluster.ts')).openCluster({ ...opening, config: cluster })
      : { ...(await openSingle(opening)), lifecycle: undefined, loneStartHold: undefined };
    const { path: directory, id: directoryId } = claim.directories[0] as ClaimedDirectory;
    for (const { path, failure } of claim.directories) if (!failure) closers.push(markRunning(machine.disk, path));
    const { image } = controller;
    const readLayers = (): ConfigLayers => {
      const stored = layersOf(image, nodeId, settings);
      return loneStartHold?.cover(stored) ?? stored;
    };
    await loneStartHold?.open();

    const layers = readLayers();
    checkStoredSecurity(layers, image.access.acls.size);
    for (const warning of overriddenWarnings(layers)) machine.logger.warn(warning);
    const config = resolveBrokerConfig(layers);
    const forLogs = [...new Set(logDirs)].flatMap((path) => claim.directories.filter((each) => each.path === path));
    const storage = new LogManager(context, forLogs, config.storage);
    const replicas = new ReplicaManager({
      machine,
      storage,
      image,
      nodeId,
      layers: readLayers,
      cluster: lifecycle && linkTo(lifecycle, image),
    });
    // Metadata changes that are waiting end first, since they create and delete logs.
    closers.push(
      () => storage.close(),
      () => replicas.close(),
      () => (lifecycle ?? controller).close(),
    );
    await replicas.load();
    if (!lifecycle) await recordDirectories(controller, replicas);

    const parts = {
      machine,
      controller,
      replicas,
      layers: readLayers,
      placement: () => placementOn({ storage, config, controller }),
    };
    const groups: GroupCoordinator = new GroupCoordinator(parts, async () => (await loadShares(broker)).states);
    context.groups = groups.holds;
    const transactions = new TransactionCoordinator(parts);
    closers.push(
      () => groups.close(),
      () => transactions.close(),
    );

    const sideCopies = sideCopySweeperFor(context, storage, image, replicas, readLayers);
    const copyPurger = new SideCopyPurger(context, storage, {
      maxAgeMsOf(topicId) {
        const topic = image.topicsById.get(topicId);
        return topic && replicas.configOf(topic.name).maxAgeMs;
      },
      hasMaxAge: (topic) => image.topics.has(topic) && replicas.configOf(topic).maxAgeMs < Infinity,
      isDeletionHeld: () => isDeletionHeld(readLayers()),
    });
    const tiersOf = (): BrokerContext['tiers'] => (broker as BrokerContext).tiers;
    const budget = new BudgetEnforcer({ context, storage, replicas, sideCopies, tiers: tiersOf });
    const eraser = new Eraser({
      context,
      image,
      replicas,
      storage,
      copies: copyPurger,
      tiers: tiersOf,
      isDeletionHeld: () => isDeletionHeld(readLayers()),
    });
    const mover = new LogMover({
      machine,
      tiers: tiersOf,
      recordDirectory: async (partition, { id }) =>
        lifecycle ? undefined : recordDirectory(controller, partition, id),
    });
    mover.limiter.bytesPerSecond = config.storage.moveBytesPerSecond;
    const backupHolds = new BackupHolds(replicas, machine.clock);
    closers.push(
      async () => backupHolds.close(),
      () => mover.close(),
      () => budget.close(),
      // Fetched records and the copies of a rewrite would pile up once the budget has ended.
      async () => replicas.replication?.stopFetching(),
      () => storage.stopRewrites(),
      () => sideCopies.close(),
      () => copyPurger.close(),
      () => eraser.close(),
    );

    const { clusterId } = claim;
    const mirrors = new MirrorLoader();
    const fetchSessions = new FetchSessions(machine, config.fetchSessionSlots);
    const history = new BrokerHistory(machine, replicas, tiersOf);
    closers.push(() => history.close());
    const broker = {
      machine,
      clusterId,
      metadataDirectoryId: directoryId,
      controller,
      replicas,
      storage,
      budget,
      sideCopies,
      copyPurger,
      mover,
      eraser,
      mirrors,
      backupHolds,
      groups,
      transactions,
      fetchSessions,
      history,
      security: createSecurity(config, image.access, machine),
      config,
      layers,
      answer: (async (request, signal) =>
        (await import('../reports/cluster/questions.ts')).answerBroker(
          broker,
          request,
          signal,
        )) as BrokerContext['answer'],
    };
    closers.push(() => closeShares(broker));
    const report = logHoldChanges(machine.logger);
    report(readLayers());
    const reconfigure = (topicNames: Iterable<string>): Promise<void> => {
      broker.layers = readLayers();
      report(broker.layers);
      broker.config = resolveBrokerConfig(broker.layers);
      storage.configure(broker.config.storage);
      mover.limiter.bytesPerSecond = broker.config.storage.moveBytesPerSecond;
      const updating = replicas.update(new Set([...topicNames, ...image.topics.keys()]));
      return budget.configure(broker.config.storage, updating);
    };
    // An earlier listener may wait for a slow disk, and a deposed leader must not serve meanwhile.
    controller.subscribe(async ({ topicNames }) => replicas.changeRoles(topicNames), { isFirst: true });
    controller.subscribe(({ topicNames, brokerConfigs }) =>
      brokerConfigs ? reconfigure(topicNames) : replicas.update(topicNames),
    );
    // A cluster has gone on changing while the logs were loaded.
    if (lifecycle) await replicas.update(new Set([...replicas.byName.keys(), ...image.topics.keys()]));
    const remote = resolveRemoteConfig(layers);
    const startTiers = async (wasUntiered: boolean): Promise<void> => {
      const { openTiers } = await import('./open-tiers.ts');
      const options = { machine: context, broker, config: remote, directory, wasUntiered };
      const tiers = await openTiers(options);
      closers.push(() => tiers.close());
      Object.assign(broker, { tiers });
    };
    if (remote || reportRemoteParts(broker, image.topics.keys())) await startTiers(false);
    else {
      // Another broker of the cluster can turn tiering on for a topic.
      controller.subscribe(async ({ topicNames }) => {
        if (!('tiers' in broker) && reportRemoteParts(broker, topicNames)) await startTiers(true);
      });
    }
    await beforeWork?.(broker);
    eraser.start();
    sideCopies.start(config.storage.initialTaskDelayMs, config.storage.retentionCheckIntervalMs);
    controller.subscribe(async () => copyPurger.noteChange());
    copyPurger.noteChange();
    loneStartHold?.watch(() => reconfigure([]));
    storage.startBackgroundWork();
    budget.start(broker.config.storage);
    // A broker of a cluster begins this once it serves.
    if (!lifecycle) replicas.start();
    groups.start();
    transactions.start();
    closers.push(() => mirrors.close());
    await mirrors.start(broker);
    const backupConfig = resolveBackupConfig(layers);
    if (backupConfig) {
      const backups = new (await import('../backup/take/schedule.ts')).BackupSchedule(broker, backupConfig);
      closers.push(() => backups.close());
      Object.assign(broker, { backups });
      backups.start();
    }
    return { broker, lifecycle, close };
  } catch (error) {
    await close();
    throw error;
  }
}

/** With remote storage off, tells whether any of these topics is tiered or has been, and logs those that are. */
function reportRemoteParts(
  { controller: { image }, replicas, machine }: BrokerContext,
  names: Iterable<string>,
): boolean {
  let hasAny = false;
  for (const name of names) {
    const partitions = replicas.byName.get(name)?.partitions ?? [];
    hasAny ||= partitions.some(({ stored }) => stored?.log && machine.disk.stat(`${stored.log.dir}/${CATALOG_FILE}`));
    if (!isTiered(image.configs(ResourceType.topic, name))) continue;
    const advice = 'Set remote.log.storage.system.enable=true and klamm.remote.url, or run `klamm restore --local`.';
    machine.logger.error(`${name} is tiered, but remote storage is off, so reads of its remote part fail. ${advice}`);
    hasAny = true;
  }
  return hasAny;
}

const HELD = `Deletion is on hold (${DELETION_HOLD}): retention, compaction and the expiry of offsets wait. Run klamm release.`;

/** Gives a function that logs each new reason why the broker keeps more than its own configs say. */
function logHoldChanges(logger: Logger): (layers: ConfigLayers) => void {
  let before: string[] = [];
  return (layers) => {
    const reasons = [
      isDeletionHeld(layers) ? HELD : [],
      budgetUpgradeWarning(layers) ?? [],
      disagreementWarnings(layers),
    ].flat();
    for (const reason of reasons) if (!before.includes(reason)) logger.warn(reason);
    if (before.includes(HELD) && !reasons.includes(HELD)) logger.info('The hold on deletion has ended.');
    before = reasons;
  };
}

/** The sweeper lies below the metadata, so it is told here what the metadata knows of each topic id. */
export function sideCopySweeperFor(
  machine: Machine,
  storage: LogManager,
  image: MetadataImage,
  replicas: ReplicaManager,
  layers: () => ConfigLayers,
): SideCopySweeper {
  return new SideCopySweeper(machine, storage, {
    logOf(topicId, partition) {
      if (!image.topicsById.has(topicId)) return image.deletedTopicIds.has(topicId) ? 'deleted' : 'unknown';
      return replicas.byId.get(topicId)?.partitions[partition]?.stored?.servedLog ?? 'elsewhere';
    },
    isDeletionHeld: () => isDeletionHeld(layers()),
  });
}
