// Both commands as processes among virtual brokers, with a bucket in memory.
import { expect } from 'vitest';
import { type Survey, surveyBackups } from '../../src/backup/format/catalog.ts';
import { withBackupStore } from '../../src/backup/format/store.ts';
import type { RestoreOptions } from '../../src/backup/restore/restore.ts';
import { type BackupSource, clientSource } from '../../src/backup/take/source.ts';
import { type BackupOptions, takeBackup } from '../../src/backup/take/take.ts';
import { Properties, readClientConfig } from '../../src/client/client-config.ts';
import { Cluster } from '../../src/client/cluster.ts';
import { backupStoreAt } from '../../src/config/backup-config.ts';
import { restoreFromBackup } from '../../src/tools/restore/from-backup.ts';
import { verify } from '../../src/tools/verify/verify.ts';
import '../../src/backup/take/schedule.ts';
import '../../src/server/share/service.ts';
import { VirtualBroker, type VirtualWorld } from '../max-age/virtual-brokers.ts';
import { VirtualClock } from '../simulation/cluster/event-loop.ts';
import type { Settings } from '../support/broker-requests.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';

export const URL = 's3://bucket/backups';
const STORE = backupStoreAt(URL, new Map(), '--to');

export const keysIn = ({ objects }: VirtualWorld, dir: string) =>
  [...objects.objects.keys()].filter((key) => key.startsWith('backup.') && key.includes(`/${dir}`));

/** A command's process. `killed` resolves at `kill`, after which nothing of it goes on. */
export function startProcess(world: VirtualWorld, disk?: MemoryDisk) {
  const [clock, seed] = [new VirtualClock(world.loop), ++world.startCount];
  const [network, bucket] = [world.network.host(`command${seed}`), world.objects.connect()];
  const machine = testMachine({ seed, clock: clock as never, network, objectStore: bucket, disk });
  machine.openMetadataStore = async () => world.etcd.connect();
  let kill: () => void;
  const killed = new Promise<undefined>((resolve) => {
    kill = () => {
      clock.isStopped = true;
      network.kill({ tellsPeers: true });
      bucket.kill();
      resolve(undefined);
    };
  });
  return { machine, bucket, kill, killed };
}

interface Taking extends Partial<BackupOptions> {
  process?: ReturnType<typeof startProcess>;
  /** Runs before each request to a broker, with its name. */
  before?(request: string): unknown;
}

export async function backUp(world: VirtualWorld, { process = startProcess(world), before, ...options }: Taking = {}) {
  const servers = world.brokers.flatMap(({ id, isUp }) => (isUp ? `b${id}:9092` : [])).join();
  const cluster = await Cluster.open(
    readClientConfig(new Properties([['bootstrap.servers', servers]])),
    process.machine,
  );
  const plain = clientSource(cluster);
  const source: BackupSource = {
    ...plain,
    call: (id, api, body) => Promise.resolve(before?.(api.name)).then(() => plain.call(id, api, body)),
    fetch: (id, read, use) => Promise.resolve(before?.(`Fetch ${read.topic}`)).then(() => plain.fetch(id, read, use)),
  };
  const all = { bytesPerSecond: Infinity, keep: Infinity, isFull: false, ...options };
  const taking = withBackupStore(process.machine, STORE, (store) => takeBackup(process.machine, source, store, all));
  return taking.finally(() => cluster.close());
}

export function survey(world: VirtualWorld, options: Survey = { verifies: true }) {
  return withBackupStore(startProcess(world).machine, STORE, (store) => surveyBackups(store, options));
}

/** A broker with an empty disk, which is no part of the world's cluster. */
export function spareBroker(world: VirtualWorld, settings: Settings = {}, id = 100 + ++world.startCount) {
  const apart = new Proxy(world, { get: (_, name) => (name === 'settings' ? settings : world[name]) });
  return Object.assign(new VirtualBroker(id, apart), { settings });
}

type Restoring = Partial<Omit<RestoreOptions, 'settings'>>;

export function restoreOnto(
  world: VirtualWorld,
  broker: ReturnType<typeof spareBroker>,
  options: Restoring = {},
  { machine } = startProcess(world, broker.disk),
) {
  const given = Object.entries({ 'log.dirs': '/data', 'node.id': broker.id, ...broker.settings });
  const settings = new Map(given.map(([name, value]) => [name, `${value}`]));
  return withBackupStore(machine, STORE, (store) => restoreFromBackup(machine, store, { ...options, settings }));
}

/** Starts a restored broker, whose files `klamm verify` and the broker itself must find sound. */
export async function startRestored(broker: VirtualBroker) {
  expect(verify(broker.disk.view(), '/data', { opensRecords: true }).findings).toEqual([]);
  await broker.start();
  const complaints = broker.machine.logged.filter(
    ({ level, message }) => level !== 'info' && !/is on hold|is plaintext/.test(message),
  );
  expect(complaints).toEqual([]);
}

export async function restored(world: VirtualWorld, options: Restoring = {}, settings: Settings = {}) {
  const broker = spareBroker(world, settings);
  const report = await restoreOnto(world, broker, options);
  await startRestored(broker);
  return Object.assign(broker, { report });
}
