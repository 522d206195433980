// Seeded faults under load. Sockets decide the timing, so a seed fixes the faults and not their interleaving.
import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { produceBody } from '../support/broker-requests.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf, shorthandOf, splitBatches } from '../support/wire-batches.ts';
import { soon, startRig } from './rig.ts';

const SEEDS = Array.from({ length: Number(process.env.KLAMM_SEEDS ?? 2) }, (_, index) => index + 1);
const FAULTS = 30;
const CONFIGS = { 'replica.lag.time.max.ms': 60, 'replica.fetch.wait.max.ms': 10, 'replica.fetch.max.bytes': 200 };

test.each(SEEDS)('loses nothing that was acknowledged or read, with seed %i', async (seed) => {
  const random = seededRandom(seed);
  const { rig } = await startRig({ 'min.insync.replicas': 2, 'internal.segment.bytes': 600 }, CONFIGS);
  const nodes = [...rig.nodes.values()];
  const promised = new Set<string>();
  const sequences = [0, 0, 0];
  let [highWatermark, isOver] = [0, false];

  // Each client asks any broker that believes itself the leader, as one with stale metadata would.
  const clientRandom = seededRandom(seed);
  const anyLeader = () => clientRandom.pick(nodes.filter((node) => node.close && node.partition('t').isLeader));
  const produce = async (producerId: number) => {
    const baseSequence = sequences[producerId];
    const batch = batchOf(`${producerId}=${baseSequence}`, 1000, { producerId, producerEpoch: 0, baseSequence });
    const response = await anyLeader()
      ?.send(Produce, 9, { ...produceBody('t', batch), timeoutMs: 20 })
      .catch(() => {});
    const { errorCode, baseOffset } = response?.responses[0].partitionResponses[0] ?? {};
    if (errorCode === ErrorCode.NONE) promised.add(`${baseOffset}:${producerId}=${sequences[producerId]++}`);
  };
  const consume = async () => {
    const node = anyLeader();
    const image = node?.partition('t').image;
    const isCurrent = image?.leaderEpoch === rig.image.topics.get('t').partitions[0].leaderEpoch;
    const response = await node?.fetch('t', Math.max(0, highWatermark - 2)).catch(() => {});
    if (response?.errorCode !== ErrorCode.NONE) return;
    for (const record of splitBatches(response.records).flatMap(readRecords)) promised.add(shorthandOf(record));
    // Below min.insync.replicas a new leader serves what it can, though its high watermark may be behind.
    const isBound = isCurrent && image === node.partition('t').image && image.isr.length > 1;
    if (isBound) expect(response.highWatermark).toBeGreaterThanOrEqual(highWatermark);
    highWatermark = Math.max(highWatermark, response.highWatermark);
  };
  const clients = [consume, ...sequences.map((_, id) => () => produce(id))].map((step) =>
    soon('the end', () => step().then(() => isOver)),
  );

  for (let fault = 0; fault < FAULTS; fault++) {
    const node = random.pick(nodes);
    const { isr, leader } = rig.image.topics.get('t').partitions[0];
    const others = isr.filter((id) => id !== node.id);
    const kind = random.pick(['cut', 'deaf', 'elect', 'elect', 'kill', 'power', 'heal', 'heal']);
    if (kind === 'cut') rig.cutOff(node);
    else if (kind === 'deaf') node.isDeaf = true;
    else if (kind === 'elect') await rig.change('t', { leader: random.pick([...isr]) });
    else if (kind === 'heal') {
      rig.reconnect(...nodes);
      await Promise.all(nodes.map((each) => rig.hear(each)));
    } else if (others.length > 0) {
      const crashing = rig.crash(node, kind as 'kill' | 'power', random);
      await rig.change('t', { leader: leader === node.id ? random.pick(others) : leader, isr: others });
      await crashing;
      await rig.start(node);
    }
    const untilMs = performance.now() + random.below(50);
    await soon('the next fault', () => performance.now() > untilMs);
  }
  rig.reconnect(...nodes);
  await Promise.all(nodes.map((node) => rig.hear(node)));
  const before = [...sequences];
  await soon('every producer to go on', () => sequences.every((sequence, id) => sequence > before[id]));
  isOver = true;
  await Promise.all(clients);
  await rig.untilLevel('t');
  const kept = (await nodes[0].records('t')).split(' ');
  expect([...promised].filter((record) => !kept.includes(record))).toEqual([]);
  for (const id of sequences.keys()) {
    const own = kept.filter((record) => record.includes(`:${id}=`)).map((record) => Number(record.split('=')[1]));
    expect(own).toEqual([...own.keys()]);
  }
});
