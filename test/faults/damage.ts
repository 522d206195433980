// Harm to the files of one broker while it is down. Each of these faults ends only once the broker has healed, so the
// next one cannot take the last good copy of a record.
import { closeSync, openSync, readdirSync, readSync, rmSync, statSync, truncateSync, writeSync } from 'node:fs';
import { join, relative } from 'node:path';
import type { BrokerProcess } from '../support/broker-process.ts';
import type { SeededRandom } from '../support/random.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { compareReplicas, offsetOf, partitionsIn, segmentsOf } from './replicas.ts';
import { PATIENT, type Scene, stopCleanly } from './stage.ts';

const PARTITIONS_HARMED = 4;
const SCRUB_MS = 3000;

/** Gives a word on what it did. */
type Harm = (path: string, random: SeededRandom, scratch: string) => string | Promise<string>;

interface Damage {
  /** The paths of which one is harmed, for each of some partitions. */
  among(broker: BrokerProcess, partition: string): string[];
  harm: Harm;
  repairs?: true;
  /** Nothing but reading the bytes shows it, so the broker may be in sync before it has healed. */
  isSilent?: true;
  isDerived?: true;
}

function flip(path: string, random: SeededRandom) {
  const [file, byte] = [openSync(path, 'r+'), Buffer.alloc(1)];
  const position = random.below(statSync(path).size);
  const mask = random.chance(0.5) ? 1 << random.below(8) : 1 + random.below(255);
  readSync(file, byte, 0, 1, position);
  writeSync(file, Buffer.of(byte[0] ^ mask), 0, 1, position);
  closeSync(file);
  return `byte ${position} flipped by ${mask}`;
}

/** `touch` keeps the nanoseconds, which Node's `utimes` would round. */
async function flipSilently(path: string, random: SeededRandom, scratch: string) {
  const task = join(scratch, 'times');
  await outputOf(runCommand(['touch', '-r', path, task]));
  const done = flip(path, random);
  await outputOf(runCommand(['touch', '-r', task, path]));
  return done;
}

function shorten(path: string, random: SeededRandom) {
  const sizeBytes = random.below(statSync(path).size);
  truncateSync(path, sizeBytes);
  return `shortened to ${sizeBytes} bytes`;
}

function remove(path: string) {
  rmSync(path, { recursive: true });
  return 'removed';
}

const spoil: Harm = (path, random) => random.pick([flip, shorten, remove])(path, random);

function filesIn(dir: string, pattern: RegExp): string[] {
  const names = readdirSync(dir).filter((name) => pattern.test(name));
  return names.sort().map((name) => join(dir, name));
}

async function inflict(scene: Scene, { among, harm, repairs, isSilent, isDerived }: Damage) {
  const { cluster, nodeId, random, revive, report } = scene;
  const broker = cluster.broker(nodeId);
  const rest = partitionsIn(broker);
  const endOffsets = new Map<string, number>();
  const partitions = Array.from({ length: PARTITIONS_HARMED }, () => rest.splice(random.below(rest.length), 1)[0]);
  const isKilled = random.chance(0.5);
  await (isKilled ? broker.kill() : stopCleanly(broker));
  report(`  ${isKilled ? 'killed' : 'stopped'}`);
  for (const partition of partitions) {
    const paths = among(broker, partition).filter((path) => statSync(path).size > 0);
    if (paths.length === 0) continue;
    const path = random.pick(paths);
    if (isDerived) scene.spoiled.add(path);
    report(`  ${relative(broker.directory, path)}: ${await harm(path, random, broker.scratch)}`);
  }
  // A repair may reject.
  if (repairs)
    report(`  the repair gave exit code ${(await runKlamm('verify', broker.directory, '--repair')).exitCode}`);

  // One that comes straight back may still be in an ISR from before, which then says nothing of its files.
  const awaitsIsr = !isSilent && random.chance(0.75);
  if (awaitsIsr) {
    const isOut = async () => (await cluster.partitions()).every(({ isrNodes }) => !isrNodes.includes(nodeId));
    await until(`broker ${nodeId} to leave the ISRs`, isOut, PATIENT);
  }
  // A quick scrub would hide what the start has missed.
  await revive(broker, { 'klamm.log.scrub.interval.ms': isSilent ? SCRUB_MS : 0 });
  for (const partition of partitions) endOffsets.set(partition, await offsetOf(cluster, partition, 'endOffset'));
  await cluster.untilInSync();
  const [difference] = await compareReplicas(cluster, endOffsets, awaitsIsr ? 0 : PATIENT.timeoutMs);
  if (!difference) return;
  throw new Error(`Broker ${nodeId} is in sync, and has not healed${awaitsIsr ? ' yet' : ''}: ${difference.detail}`);
}

const of = (damage: Damage) => (scene: Scene) => inflict(scene, damage);

export const DAMAGE = {
  'flip-bytes': of({ among: segmentsOf, harm: flip }),
  'flip-silently': of({ among: segmentsOf, harm: flipSilently, isSilent: true }),
  'flip-and-repair': of({ among: segmentsOf, harm: flip, repairs: true }),
  'shorten-segment': of({ among: segmentsOf, harm: shorten }),
  'remove-segment': of({ among: segmentsOf, harm: remove }),
  'remove-folder': of({ among: ({ directory }, partition) => [join(directory, partition)], harm: remove }),
  'spoil-indexes': of({
    among: ({ directory }, partition) => filesIn(join(directory, partition), /(index|\.snapshot)$/),
    harm: spoil,
    isDerived: true,
  }),
  'spoil-checkpoints': of({
    among: ({ directory }, partition) => [
      ...filesIn(directory, /-checkpoint$/),
      ...filesIn(join(directory, partition), /-checkpoint$|^remote-segments\.json$/),
    ],
    harm: spoil,
  }),
};
