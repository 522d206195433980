import { createHash } from 'node:crypto';
import { readHeader } from '../../../src/record/header.ts';
import { createTopics, recordDeleter } from './admin.ts';
import { Client } from './client.ts';
import { type Broker, Cluster } from './cluster.ts';
import { consumer, listOffset, readToEnd } from './consumers.ts';
import { DAMAGE } from './damage.ts';
import { DISK_FAULTS } from './disks.ts';
import { FAULTS, type Scene } from './faults.ts';
import { PartitionModel } from './model.ts';
import {
  type Actor,
  idempotentProducer,
  OFFSETS,
  offsetCommitter,
  TRANSACTIONS,
  transactionalProducer,
} from './producers.ts';
import { checkReplica, differenceOf, lastingPartOf, untilLevel } from './replicas.ts';
import { startAudit } from './retention/audit.ts';
import { GROUPS, withFeatures } from './retention/features.ts';
import { chooseScenario } from './scenario.ts';
import { World } from './world.ts';

/** No fault begins after this. */
const FAULTS_END_MS = 10_000;
/** By then the last fault is over, and the cluster has served every client again and has been checked. */
const DEADLINE_MS = 90_000;
/** Only work that never waits comes near this. */
const MAX_EVENTS = 1_000_000;
const COMMON_FAULTS = ['kill', 'power cut', 'reassign', 'blackout', 'slow disk'];
const FAULT_LENGTHS_MS = [10, 300, 1000, 2500, 4000];

export interface Outcome {
  seed: number;
  failure: string | undefined;
  /** Of the trace, and of the number of events. */
  hash: string;
  counts: Record<string, number>;
  trace: string[];
}

function actorsFor(cluster: Cluster, models: PartitionModel[]): Actor[] {
  const { random } = cluster.world;
  const client = (name: string) => new Client(name, cluster);
  // A transaction is only as safe as the weakest of its partitions.
  const safe = models.filter(({ isLossy }) => !isLossy);
  const deletable = models.filter(({ deletes }) => deletes);
  // These actors' offsets are counters, which a topic that waits for every group would take for positions.
  const read = safe[0].configs[GROUPS] === '*' ? OFFSETS : safe[0];
  return [
    idempotentProducer(client('producer1'), models),
    random.chance(0.4) && idempotentProducer(client('producer2'), models),
    random.chance(0.8) && transactionalProducer(client('txn1'), safe, read),
    random.chance(0.2) && transactionalProducer(client('txn2'), safe, read),
    random.chance(0.5) && offsetCommitter(client('committer'), read),
    consumer(client('consumer1'), models, 1),
    random.chance(0.5) && consumer(client('consumer2'), models, 0),
    random.chance(0.6) && deletable.length > 0 && recordDeleter(client('deleter'), deletable),
  ].filter(Boolean);
}

/** Up to three faults overlap. Each seed has only some kinds, so that rare combinations come up again and again. */
async function inflictFaults(cluster: Cluster, admin: Client, models: PartitionModel[], clientHosts: string[]) {
  const { world } = cluster;
  const random = world.fork();
  const isTiered = models.some((model) => model.isTiered);
  const syncs = !cluster.scenario.brokerConfigs['klamm.write.caching'];
  const all = Object.entries({ ...FAULTS, ...DAMAGE, ...DISK_FAULTS }).filter(
    ([, { needsTiering, needsSyncs }]) => (isTiered || !needsTiering) && (syncs || !needsSyncs),
  );
  const kinds = all.filter(([name]) => random.chance(COMMON_FAULTS.includes(name) ? 0.6 : 0.2));
  const taken = new Set<Broker | string>();
  const lane = async () => {
    while (await world.clock.sleep(random.below(700)).then(() => world.loop.nowMs < FAULTS_END_MS)) {
      const [name, fault] = random.pick(kinds.length > 0 ? kinds : all);
      const partition = random.pick(random.chance(0.7) ? models : cluster.partitions);
      const { leader, replicas } = cluster.latest(partition);
      const broker = cluster.broker(leader >= 0 && random.chance(0.5) ? leader : random.pick(replicas));
      const brokers = { broker: [broker], 'all brokers': cluster.brokers }[fault.takes] ?? [];
      const needed = fault.group ? [...brokers, fault.group] : brokers;
      if (needed.some((each) => taken.has(each))) continue;
      for (const each of needed) taken.add(each);
      world.note('FAULT', `${name}, on ${broker.host} and ${partition.name}`);
      world.count(`fault: ${name}`);
      const last = () => world.clock.sleep(random.pick(FAULT_LENGTHS_MS) * (0.5 + random.below(100) / 100));
      await fault.run({ world, cluster, random, admin, clientHosts, broker, partition, models, last } satisfies Scene);
      world.note('FAULT', `${name} is over`);
      for (const each of needed) taken.delete(each);
    }
  };
  await Promise.all(Array.from({ length: random.pick([1, 2, 3, 3]) }, lane));
}

async function checkPartition(client: Client, model: PartitionModel) {
  const { cluster, world } = client;
  const served = await world.waitFor(`a read of all of ${model.name}`, readToEnd(client, model));
  const replicas = await untilLevel(cluster, model);
  const { endOffset } = replicas[0];
  const startOffset = await listOffset(client, model, 'earliest');
  const difference = differenceOf(model, replicas, startOffset, endOffset);
  if (difference) world.fail(`The replicas differ: ${difference}`);
  if (endOffset < model.promisedEndOffset) model.fail(`it ends at ${endOffset}, before ${model.promisedEndOffset}`);
  const held = replicas.map((replica) => checkReplica(model, replica, startOffset, endOffset));
  // The remote part must be of the same history as the local one.
  const local = new Map(
    replicas.flatMap(({ batches }) => batches.map((batch) => [readHeader(batch, 0).baseOffset, batch])),
  );
  const odd = (model.compacts ? [] : served).find((batch) => {
    const own = local.get(readHeader(batch, 0).baseOffset);
    // A fetch that is filtered has batches of its own making, which only move the consumer on.
    const isFiller = model.mayBePurged && readHeader(batch, 0).recordCount === 0;
    return own && !isFiller && !lastingPartOf(model, own).equals(lastingPartOf(model, batch));
  });
  if (odd) model.fail(`the batch served at ${readHeader(odd, 0).baseOffset} is not the replicas'`);
  return () => {
    for (const [at, records] of held.entries()) model.checkLatestValues(records, replicas[at].broker.host);
    model.checkHistory();
  };
}

async function play(cluster: Cluster) {
  const { world, scenario } = cluster;
  const models = scenario.topics.flatMap((topic) =>
    Array.from({ length: topic.partitionCount }, (_, index) => new PartitionModel(world, topic, index)),
  );
  const admin = new Client('admin', cluster);
  for (const broker of cluster.brokers) broker.start();
  await world.until('the first start', () => cluster.brokers.every(({ process }) => process.running));
  await createTopics(admin);
  cluster.partitions.push(...models, OFFSETS, TRANSACTIONS);
  await world.until('the topics', () => cluster.partitions.every((partition) => cluster.latest(partition)));

  let isCalm = false;
  const audit = scenario.features && startAudit(cluster, models, () => isCalm);
  const actors = [...actorsFor(cluster, models), ...(audit?.actors ?? [])];
  const acting = actors.map(async ({ client, pauseMs, step, neverEnds }) => {
    for (let isDone = false; !isDone; ) {
      if (!isCalm || neverEnds)
        await world.clock.sleep(client.random.below(2 * pauseMs) * Math.max(1, world.loop.nowMs / FAULTS_END_MS));
      const isLastStep = isCalm && !neverEnds;
      isDone = (await step()) && isLastStep;
      if (isLastStep && !isDone) await client.backOff();
    }
  });
  for (const each of acting) each.catch((error) => world.fail(error));
  await inflictFaults(
    cluster,
    admin,
    models,
    actors.map(({ client }) => client.name),
  );
  isCalm = true;
  world.note('FAULT', 'all are over');
  await Promise.all(
    actors.map(({ client, neverEnds }, at) => neverEnds || world.waitFor(`${client.name} to be served`, acting[at])),
  );
  await world.until('all brokers to run', () => cluster.brokers.every(({ process }) => process.running));

  const checks = await Promise.all(
    models.map((model) => checkPartition(new Client(`checker-${model.name}`, cluster), model)),
  );
  await world.waitFor("the actors' last checks", Promise.all(actors.map((actor) => actor.checkAtEnd?.())));
  await audit?.untilAllIsDue();
  for (const check of checks) check();
  for (const partition of [OFFSETS, TRANSACTIONS]) {
    const replicas = await untilLevel(cluster, partition);
    const difference = differenceOf(partition, replicas, 0, replicas[0].endOffset);
    if (difference) world.fail(`The replicas differ: ${difference}`);
  }
}

/** One run at a time, since the errors that nobody catches are the whole process's. */
export async function simulate(seed: number): Promise<Outcome> {
  const world = new World(seed);
  const { loop } = world;
  const cluster = new Cluster(world, withFeatures(chooseScenario(world.random), seed));
  world.note('SCENARIO', JSON.stringify(cluster.scenario));
  // The code of a process that is killed in mid-step runs on to its first error, which no real one would live to see.
  const onUncaught = (error: unknown) => cluster.lastEndAtEvent === loop.eventCount || world.fail(error);
  process.on('uncaughtException', onUncaught).on('unhandledRejection', onUncaught);
  let isDone = false;
  play(cluster).then(
    () => {
      isDone = true;
    },
    (error) => world.fail(error),
  );
  await loop.run(
    () => isDone || world.failure !== undefined || loop.nowMs > DEADLINE_MS || loop.eventCount > MAX_EVENTS,
  );
  if (!isDone) {
    const awaited = [...world.awaited].map(({ what }) => what).join(', and for ');
    for (const each of cluster.partitions) world.note('STATE', `${each.name} ${JSON.stringify(cluster.latest(each))}`);
    world.fail(`After ${Math.round(loop.nowMs)} ms and ${loop.eventCount} events it still waits for ${awaited}`);
  }
  world.count('events', loop.eventCount);
  world.count('virtual seconds', Math.round(loop.nowMs / 1000));
  const { failure, trace, counts } = world;
  const hash = createHash('sha1')
    .update(`${trace.join('\n')} ${loop.eventCount}`)
    .digest('hex')
    .slice(0, 16);
  const outcome = { seed, failure, hash, counts: { ...counts }, trace: [...trace] };
  for (const broker of cluster.brokers) if (broker.process) broker.end('kill');
  cluster.network.close();
  await new Promise(setImmediate);
  process.off('uncaughtException', onUncaught).off('unhandledRejection', onUncaught);
  return outcome;
}
