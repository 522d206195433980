import type { ClusterConfig } from '../config/cluster-config.ts';
import { brokerValue, staticLayers } from '../config/precedence.ts';
import { BrokerLifecycle } from '../metadata/etcd/broker-lifecycle.ts';
import { EtcdMetadataLog } from '../metadata/etcd/etcd-metadata-log.ts';
import { isSameDirectory, nodeIdTaken, readSession, Session } from '../metadata/etcd/session.ts';
import { SharedController } from '../metadata/etcd/shared-controller.ts';
import { readClusterId, seedCluster } from '../metadata/etcd/transfer.ts';
import { firstRecords } from '../metadata/features.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { fileRecords } from '../metadata/layers.ts';
import type { Disk } from '../platform/disk/disk.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { isUnavailable, type MetadataStore } from '../platform/stores/metadata-store.ts';
import { sleep } from '../platform/time/clock.ts';
import { randomUuid } from '../platform/uuid.ts';
import { badDirectory, type Identity, METADATA_DIR, readIdentity } from '../storage/format/meta-properties.ts';
import { type Claim, claimDirectories } from '../storage/manager/claim.ts';
import { findOldCopies, lastEpochIn, markOldCopy, noteRun } from '../storage/manager/last-run.ts';
import type { ClaimedDirectory } from '../storage/manager/log-directory.ts';
import { isMember, logStateFinder, markMember, signCleanStop } from '../storage/manager/membership.ts';
import { readLedger, writeLedger } from '../storage/remote/remote-topics.ts';
import type { Opening } from './open-single.ts';
import { LoneStartHold, watchForRestore } from './watch-for-restore.ts';

const RETRY_MS = 250;
/** etcd ends a lease a little late, and one that is shorter than its own shortest, later still. */
const LEASE_SLACK_MS = 3000;

interface ClusterOptions extends Opening {
  config: ClusterConfig;
}

/** Claims the directories and registers the broker, which is fenced until `lifecycle.serve`. */
export async function openCluster(
  options: ClusterOptions,
): Promise<{ claim: Claim; controller: SharedController; lifecycle: BrokerLifecycle; loneStartHold: LoneStartHold }> {
  const { machine, settings, fixed, config, paths, closers } = options;
  const { disk, random, logger } = machine;
  const { nodeId } = fixed;
  const identities = readIdentities(options);
  const store = await machine.openMetadataStore(config.etcd);
  closers.push(async () => store.close());
  const patiently = patience(machine, config);
  for (const warning of await patiently(async () => (await store.review?.(config.compactsHistory)) ?? []))
    logger.warn(warning);
  const clusterId = await patiently(() => findCluster(store, identities, options));
  // This comes before formatting, so that a wrong node.id is not written into the directory.
  const location = {
    host: machine.network.hostname,
    directory: paths[0] as string,
    directoryId: identities[0]?.directoryId,
  };
  await patiently(() => awaitVacancy(store, location, options));

  const claim = await claimDirectories(machine, {
    paths,
    nodeId,
    clusterId,
    formatMetadata: (directory) => markMember(disk, directory),
  });
  closers.push(claim.release);
  const usable = claim.directories.filter(({ failure }) => !failure).map(({ path }) => path);
  const marked = usable.find((path) => isMember(disk, path));
  if (!marked) await markMember(disk, location.directory);

  const incarnationId = randomUuid(random);
  const owner = { ...location, directoryId: (claim.directories[0] as ClaimedDirectory).id, incarnationId };
  const session = new Session({ store, machine, config, nodeId, owner });
  const metadataLog = new EtcdMetadataLog(store);
  const controller = new SharedController({ machine, metadataLog, session, nodeId, file: settings });
  const snapshotBytes = fixed.metadataSnapshotBytes;
  const lifecycle = new BrokerLifecycle({
    machine,
    config,
    nodeId,
    snapshotBytes,
    store,
    metadataLog,
    session,
    controller,
  });
  await patiently(() => controller.refresh());
  await patiently(() => lifecycle.openSession());
  closers.push(() => lifecycle.close());
  const directory = marked ?? location.directory;
  const oldCopies = findOldCopies(disk, claim.directories, controller.image.brokers.get(nodeId));
  for (const path of oldCopies) {
    const effect =
      'Its replicas catch up with the others, and any partition that has no other in sync takes no writes.';
    logger.warn(`${path} is a copy from before this broker's last run ended. ${effect}`);
    markOldCopy(disk, path);
  }
  const onRestored = (): Promise<void> => spareRemoteTopics(disk, location.directory, controller.image);
  closers.push(
    await patiently(() =>
      watchForRestore({ machine, store, metadataLog, controller, lifecycle, nodeId, directory, onRestored }),
    ),
  );

  const { logDirs, cordonedLogDirs } = fixed.storage;
  const isCordoned = cordonedLogDirs.length === logDirs.length;
  await lifecycle.register(
    { incarnationId, rack: fixed.rack, logDirs: claim.directories.map(({ id }) => id), isCordoned },
    (previousEpoch) => {
      const stateOf = logStateFinder(disk, usable, previousEpoch);
      return ({ name, id }, partition) => stateOf({ topic: name, partition }, id);
    },
    lastEpochIn(disk, claim.directories),
  );
  const note = (isStopping: boolean): Promise<boolean> =>
    noteRun(disk, claim.directories, { brokerEpoch: lifecycle.brokerEpoch, isStopping });
  await note(false);
  lifecycle.noteStop = () => note(true);
  await lifecycle.decideAtStart(({ image, records }) => records.push(...fileRecords(image, nodeId, settings)));
  closers.push(async () => {
    // A stop that is not signed counts as unclean, which is safe.
    await Promise.allSettled(usable.map((path) => signCleanStop(disk, path, lifecycle.brokerEpoch)));
  });
  const loneStartHold = new LoneStartHold({ machine, controller, lifecycle, nodeId, settings });
  closers.push(async () => loneStartHold.close());
  const directories = claim.directories.map((each) => ({ ...each, isOldCopy: oldCopies.includes(each.path) }));
  return { claim: { ...claim, directories }, controller, lifecycle, loneStartHold };
}

/** A topic that a backup lacks has not been deleted, so what it has in the remote store must stay. */
async function spareRemoteTopics(disk: Disk, directory: string, image: MetadataImage): Promise<void> {
  const ledger = readLedger(disk, directory);
  const topicIds = ledger.topicIds.filter((id) => image.topicsById.has(id));
  if (topicIds.length < ledger.topicIds.length) await writeLedger(disk, directory, { ...ledger, topicIds });
}

function readIdentities({ machine: { disk }, paths }: ClusterOptions): (Identity | undefined)[] {
  return paths.map((path) => {
    let identity: Identity | undefined;
    try {
      identity = readIdentity(disk, path);
    } catch (error) {
      // `claimDirectories` meets the same system error, and explains it better.
      if (error instanceof KlammError) throw error;
    }
    if (!identity || isMember(disk, path) || !disk.stat(`${path}/${METADATA_DIR}`)) return identity;
    throw badDirectory(
      `${path} belongs to a single node, which keeps its own metadata. Nothing was changed. To make it the first broker of a cluster, run klamm cluster join. Otherwise remove klamm.etcd.endpoints, or choose an empty directory.`,
    );
  });
}

/** Brokers are often started along with etcd, so they wait for it. */
function patience({ clock, logger }: Machine, config: ClusterConfig): <T>(work: () => Promise<T>) => Promise<T> {
  let hasWarned = false;
  return async (work) => {
    const deadlineMs = clock.monotonicMs() + config.startTimeoutMs;
    for (;;) {
      try {
        return await work();
      } catch (error) {
        if (!isUnavailable(error)) throw error;
        if (clock.monotonicMs() >= deadlineMs) {
          const advice = 'Start etcd, or check klamm.etcd.endpoints and the klamm.etcd.ssl configs.';
          throw new KlammError('KLAMM_ETCD_UNAVAILABLE', `${(error as Error).message} ${advice}`);
        }
        if (!hasWarned) logger.warn(`${messageOf(error)} Waiting up to ${config.startTimeoutMs} ms for it.`);
        hasWarned = true;
        await sleep(clock, RETRY_MS);
      }
    }
  };
}

async function findCluster(
  store: MetadataStore,
  identities: readonly (Identity | undefined)[],
  { machine: { random }, settings, paths }: ClusterOptions,
): Promise<string> {
  const found = await readClusterId(store);
  for (const [index, identity] of identities.entries()) {
    if (!identity || identity.clusterId === found) continue;
    const there = found === undefined ? 'holds no cluster' : `holds cluster ${found}`;
    const advice = found === undefined ? 'restore etcd from a backup' : 'choose an empty directory';
    throw badDirectory(
      `${paths[index]} belongs to cluster ${identity.clusterId}, but ${store.name} ${there}. Nothing was changed. Check klamm.etcd.endpoints and klamm.etcd.prefix, or ${advice}.`,
    );
  }
  const layers = staticLayers(settings);
  const records = firstRecords(String(brokerValue('min.insync.replicas', layers)));
  return found ?? seedCluster(store, random, { clusterId: randomUuid(random), records });
}

/** A broker that has died elsewhere holds its id until its lease runs out. One that holds it longer is alive. */
async function awaitVacancy(
  store: MetadataStore,
  location: Parameters<typeof isSameDirectory>[1],
  { machine: { clock, logger }, fixed: { nodeId }, config }: ClusterOptions,
): Promise<void> {
  const waitMs = config.sessionTimeoutMs + LEASE_SLACK_MS;
  const deadlineMs = clock.monotonicMs() + waitMs;
  for (let isFirst = true; ; isFirst = false) {
    const held = await readSession(store, nodeId);
    if (held === undefined || isSameDirectory(held, location)) return;
    if (clock.monotonicMs() >= deadlineMs) throw nodeIdTaken(nodeId, held);
    if (isFirst) logger.warn(`Another process holds node.id ${nodeId}. Waiting up to ${waitMs} ms in case it is dead.`);
    await sleep(clock, RETRY_MS);
  }
}
