// The faults that lose data. Each ends only once its broker has healed, so the next cannot take a record's last copy.
import { trustedOf } from '../../../src/metadata/decisions/election.ts';
import { readFile, writeFile } from '../../../src/platform/disk/files.ts';
import { At, readHeader } from '../../../src/record/header.ts';
import { type MemoryDisk, systemError } from '../../support/memory-disk.ts';
import type { SeededRandom } from '../../support/random.ts';
import { splitBatches } from '../../support/wire-batches.ts';
import { electPreferred, reassign } from './admin.ts';
import type { TopicPartition } from './cluster.ts';
import { crash, type Fault, hasUploads, runOnWrongStore, type Scene } from './faults.ts';
import { PartitionModel } from './model.ts';
import { differenceOf, filesIn, LOG_DIR, readReplica } from './replicas.ts';

const QUICK_SCRUB = { 'klamm.log.scrub.interval.ms': 1000 };

/** Gives a word on what it did. */
type Harm = (disk: MemoryDisk, path: string, random: SeededRandom) => string;

/**
 * The checksum does not cover these bytes of a batch. The base offset and the epoch's lowest byte are left out, since
 * a batch can look right with another value there, which docs/verify.md names as a limit.
 */
const UNCHECKED_POSITIONS = [0, 1, 2, 3]
  .map((at) => At.length + at)
  .concat(
    [0, 1, 2].map((at) => At.leaderEpoch + at),
    At.magic,
  );

const flip: Harm = (disk, path, random) => {
  const bytes = readFile(disk, path);
  const batch = path.endsWith('.log') ? random.pick(splitBatches(bytes)) : undefined;
  const inBatch = () =>
    random.chance(0.3) ? random.pick(UNCHECKED_POSITIONS) : At.crc + random.below(batch.length - At.crc);
  const [start, position] = batch ? [batch.byteOffset - bytes.byteOffset, inBatch()] : [0, random.below(bytes.length)];
  const bit = random.below(8);
  bytes[start + position] ^= 1 << bit;
  writeFile(disk, path, bytes);
  return `bit ${bit} of byte ${start} + ${position} is flipped`;
};

const flipSilently: Harm = (disk, path, random) => {
  const { modifiedMs } = disk.stat(path);
  const done = flip(disk, path, random);
  disk.setModified(path, modifiedMs);
  return `${done} silently`;
};

const shorten: Harm = (disk, path, random) => {
  const bytes = readFile(disk, path);
  const sizeBytes = random.below(bytes.length);
  writeFile(disk, path, bytes.subarray(0, sizeBytes));
  return `it is shortened from ${bytes.length} to ${sizeBytes} bytes`;
};

const remove: Harm = (disk, path) => {
  disk.remove(path);
  return 'it is removed';
};

const spoil: Harm = (disk, path, random) => random.pick([flip, shorten, remove])(disk, path, random);

const isLossy = (partition: TopicPartition) => partition instanceof PartitionModel && partition.isLossy;

/** The offset below which the broker's records are on every other replica that could be elected, and so for good. */
function sharedOffsetOf({ cluster, broker }: Scene, partition: TopicPartition): number {
  const others = trustedOf(cluster.latest(partition)).filter((id) => id !== broker.id);
  if (others.length === 0 || isLossy(partition)) return 0;
  const logs = others.map((id) => readReplica(cluster.broker(id), partition).batches);
  const isShared = (batch: Buffer) => logs.every((batches) => batches.some((other) => other.equals(batch)));
  const last = readReplica(broker, partition).batches.findLast(isShared);
  return last ? readHeader(last, 0).lastOffset + 1 : 0;
}

/** No healing is promised for records of which no other replica has a copy. */
function sharedSegments(scene: Scene): string[] {
  const sharedOffset = sharedOffsetOf(scene, scene.partition);
  const { segments, isSwapping } = readReplica(scene.broker, scene.partition);
  const isShared = ({ batches }) => batches.length > 0 && readHeader(batches.at(-1), 0).lastOffset < sharedOffset;
  return isSwapping ? [] : segments.filter(isShared).map(({ path }) => path);
}

/**
 * Starts the broker, and waits until it is in sync everywhere. A replica must be whole from the moment that it is in
 * sync, unless its damage is `silent` and has to be found by the scrub.
 */
async function heal(scene: Scene, sharedOffset = 0, isSilent = false) {
  const { broker, cluster, world } = scene;
  await scene.last();
  broker.start(isSilent ? QUICK_SCRUB : {});
  const waiting = new Set(cluster.partitions);
  await world.until(`broker ${broker.id} to heal`, () => {
    for (const partition of broker.process.running ? waiting : []) {
      const { replicas, isr, leader } = cluster.latest(partition);
      const peer = leader === broker.id ? isr.find((id) => id !== leader) : leader;
      if (!replicas.includes(broker.id)) waiting.delete(partition);
      if (!isr.includes(broker.id) || !isr.includes(peer)) continue;
      const pair = [readReplica(broker, partition), readReplica(cluster.broker(peer), partition)];
      if (pair.some(({ isSwapping }) => isSwapping)) continue;
      const endOffset = Math.min(partition === scene.partition ? sharedOffset : 0, pair[1].endOffset);
      const startOffset = partition instanceof PartitionModel ? partition.requestedStartOffset : 0;
      if (isLossy(partition) || !differenceOf(partition, pair, startOffset, endOffset)) waiting.delete(partition);
      // A follower joins at the high watermark, and may fetch what was shared but is not yet committed after that.
      const dueOffset = Math.min(endOffset, Math.max(pair[0].endOffset, cluster.committedOffsetOf(partition)));
      const difference = waiting.has(partition) && differenceOf(partition, pair, startOffset, dueOffset);
      // The most complete log leads even if it is damaged, and heals from its followers.
      if (difference && !isSilent && leader !== broker.id)
        world.fail(`Broker ${broker.id} is in sync, and has not healed: ${difference}`);
    }
    return waiting.size === 0;
  });
  // Only as the leader does a replica show its indexes, its producers and its remote part.
  const { replicas } = cluster.latest(scene.partition);
  if (!scene.random.chance(0.6) || replicas.length > 3 || !replicas.includes(broker.id)) return;
  await reassign(scene.admin, scene.partition, [broker.id, ...replicas.filter((id) => id !== broker.id)]);
  await electPreferred(scene.admin);
}

/** Takes the broker down, and gives the offset up to which it will have to get the scene's partition back. */
async function takeDown(scene: Scene): Promise<number> {
  await (scene.random.chance(0.5) ? scene.broker.stop() : crash(scene, 'kill'));
  // A file's time shows a change only if that comes later than the broker's own last write.
  await scene.world.clock.sleep(5);
  return sharedOffsetOf(scene, scene.partition);
}

function damage(among: (scene: Scene) => string[], harm: Harm): Fault {
  const run = async (scene: Scene) => {
    const sharedOffset = await takeDown(scene);
    const { broker, world, random } = scene;
    const path = random.pick(
      among(scene).filter((each) => broker.disk.stat(each)?.isDirectory || broker.disk.stat(each)?.sizeBytes),
    );
    if (path) {
      world.note(broker.host, `DAMAGE to ${path}: ${harm(broker.disk, path, random)}`);
      world.count('damaged files');
      broker.excuses.add('damage');
    }
    await heal(scene, sharedOffset, harm === flipSilently);
  };
  return { takes: 'broker', group: 'loses data', run };
}

function copyFiles(from: MemoryDisk, to: MemoryDisk, path: string) {
  const { isDirectory, modifiedMs } = from.stat(path);
  if (isDirectory) to.makeDirectory(path);
  else writeFile(to, path, readFile(from, path));
  for (const { name } of isDirectory ? from.list(path) : []) copyFiles(from, to, `${path}/${name}`);
  to.setModified(path, modifiedMs);
  to.sync(path);
}

/** The log directory is copied while the broker is stopped, and put back after its next run. */
async function putBackOldCopy(scene: Scene) {
  const { broker, world } = scene;
  await broker.stop();
  const copy = broker.newDisk();
  copyFiles(broker.disk, copy, '');
  broker.start();
  await world.until(`broker ${broker.id} to start`, () => broker.process.running);
  await scene.last();
  const sharedOffset = await takeDown(scene);
  broker.disk = copy;
  broker.putBackAtMs = world.clock.wallMs();
  broker.excuses.add('damage');
  await heal(scene, sharedOffset);
}

/** An empty disk cannot tell a broker that its `klamm.remote.url` is mistyped. It must stay out of sync all the same. */
async function replaceWithWrongStore(scene: Scene) {
  const { broker, cluster, world, models } = scene;
  if (!hasUploads(cluster)) return;
  const sharedOffset = await takeDown(scene);
  broker.disk = broker.newDisk();
  broker.excuses.add('damage');
  await runOnWrongStore(scene, () => {
    const joined = models.find(
      (model) => model.isTiered && !model.isLossy && broker.imageOf(model).isr.includes(broker.id),
    );
    if (joined) world.fail(`With a wrong store, broker ${broker.id} is in sync for ${joined.name}`);
  });
  await heal(scene, sharedOffset);
}

const directoryOf = ({ partition }: Scene) => `${LOG_DIR}/${partition.name}`;

export const DAMAGE: Record<string, Fault> = {
  'power cut': {
    takes: 'broker',
    group: 'loses data',
    async run(scene) {
      await crash(scene, 'power cut');
      await heal(scene);
    },
  },
  'lost disk': {
    takes: 'broker',
    group: 'loses data',
    async run(scene) {
      const sharedOffset = await takeDown(scene);
      scene.broker.disk = scene.broker.newDisk();
      scene.broker.excuses.add('damage');
      await heal(scene, sharedOffset);
    },
  },
  // The sync that fails loses what it should have saved, which the next start finds only after a reboot.
  'I/O error': {
    takes: 'broker',
    group: 'loses data',
    async run(scene) {
      const { broker, world, random } = scene;
      await world.until(`broker ${broker.id} to start`, () => broker.process.running);
      let left = random.below(30);
      broker.excuses.add('I/O error');
      broker.disk.before = (operation, path) => {
        if (!/^(read|write|sync)/.test(operation) || left-- !== 0) return;
        world.note(broker.host, `FAILS to ${operation} ${path}`);
        if (operation === 'sync') broker.disk.forget(path);
        throw systemError('EIO', path);
      };
      await world.clock.sleep(500);
      await scene.last();
      broker.end('power cut');
      await heal(scene);
    },
  },
  'old copy': { takes: 'broker', group: 'loses data', run: putBackOldCopy },
  'lost disk and wrong store': { takes: 'broker', group: 'loses data', needsTiering: true, run: replaceWithWrongStore },
  'spoiled aborts': damage((scene) => filesIn(scene.broker.disk, directoryOf(scene), /\.txnindex$/), spoil),
  'lost directory': damage((scene) => [directoryOf(scene)], remove),
  'flipped bit': damage(sharedSegments, flip),
  'silently flipped bit': damage(sharedSegments, flipSilently),
  'shortened segment': damage(sharedSegments, shorten),
  'removed segment': damage(sharedSegments, remove),
  'spoiled index': damage((scene) => filesIn(scene.broker.disk, directoryOf(scene), /(index|\.snapshot)$/), spoil),
  'spoiled checkpoint': damage(
    (scene) =>
      [LOG_DIR, directoryOf(scene)].flatMap((each) =>
        filesIn(scene.broker.disk, each, /-checkpoint$|^remote-segments\.json$/),
      ),
    spoil,
  ),
};
