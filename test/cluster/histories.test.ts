// Seeded histories of one partition, with the real decisions and a model of the logs. Whatever is fenced, restarted or
// moved, a leader has every committed record.
import { expect, test } from 'vitest';
import { isActive } from '../../src/metadata/brokers.ts';
import { register, updateBrokers } from '../../src/metadata/decisions/brokers.ts';
import { Draft } from '../../src/metadata/decisions/draft.ts';
import type { LogState } from '../../src/metadata/decisions/election.ts';
import { alterIsrs, cancelReassignment, electPreferred, reassign } from '../../src/metadata/decisions/partitions.ts';
import { MetadataImage, type TopicImage } from '../../src/metadata/image.ts';
import { partitionRecord } from '../../src/metadata/partition.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { ApiError } from '../../src/protocol/error-codes.ts';
import { seededRandom } from '../support/random.ts';

const IDS = [1, 2, 3, 4];
const SEEDS = Number(process.env.KLAMM_SEEDS ?? 400);
const TOPIC_ID = 'B'.repeat(22);

/** Counts the elections in `reasons`. */
function runHistory(seed: number, reasons: Map<string, number>) {
  const random = seededRandom(seed);
  const minInsyncReplicas = 1 + (seed % 3);
  const image = new MetadataImage();
  /** A record is known by its offset and its leader epoch, which is the value. */
  const logs = new Map(IDS.map((id) => [id, [] as number[]]));
  const logOf = (id: number) => logs.get(id) as number[];
  let committed: number[] = [];
  /** Those that have lost some of it since it last grew. */
  const losers = new Set<number>();
  let brokerEpoch = 0;
  const heldBy = (id: number) => committed.filter((epoch, offset) => logOf(id)[offset] === epoch).length;
  const topic = () => image.topics.get('t') as TopicImage;
  const partition = () => topic().partitions[0];
  const isUp = (id: number) => image.brokers.get(id)?.fenced === false;

  function decide(work: (draft: Draft) => void) {
    const draft = new Draft(image, {
      policyOf: () => ({ minInsyncReplicas, allowsUnclean: false }),
      hasSession: isUp,
      logEndOf: (id) => [logOf(id).at(-1) ?? -1, logOf(id).length],
    });
    work(draft);
    for (const record of draft.records) image.apply(record);
    for (const { reason } of draft.elections) reasons.set(reason, (reasons.get(reason) ?? 0) + 1);
  }

  function start(id: number, state: LogState) {
    const broker = { id, epoch: brokerEpoch++, incarnationId: ZERO_UUID, rack: null, logDirs: [], isCordoned: false };
    decide((draft) => register(draft, broker, () => state));
    decide((draft) => updateBrokers(draft, [id], { fenced: false }));
  }

  function propose(isr: readonly number[]) {
    const { leader, leaderEpoch, partitionEpoch } = partition();
    const epochOf = (id: number) => image.brokers.get(id)?.epoch ?? -1;
    const members = isr.map((brokerId) => ({ brokerId, brokerEpoch: epochOf(brokerId) }));
    const proposal = { topicId: TOPIC_ID, partition: 0, leaderEpoch, partitionEpoch, isr: members };
    if (leader >= 0) decide((draft) => alterIsrs(draft, { id: leader, epoch: epochOf(leader) }, [proposal]));
  }

  const steps: ((id: number) => void)[] = [
    function write() {
      const { leader, leaderEpoch, isr, replicas } = partition();
      if (leader < 0) return;
      logOf(leader).push(leaderEpoch);
      const copies = isr.filter(() => random.chance(0.9));
      for (const id of copies) logs.set(id, [...logOf(leader)]);
      if (copies.length < isr.length || isr.length < Math.min(minInsyncReplicas, replicas.length)) return;
      committed = [...logOf(leader)];
      losers.clear();
    },
    function catchUp(id) {
      const { leader, isr, replicas } = partition();
      if (leader < 0 || !replicas.includes(id) || !isUp(id)) return;
      logs.set(id, [...logOf(leader)]);
      if (!isr.includes(id)) propose([...isr, id]);
    },
    (id) => propose(partition().isr.filter((each) => each !== id)),
    (id) => decide((draft) => updateBrokers(draft, [id, random.pick(IDS)], { fenced: true })),
    (id) => decide((draft) => updateBrokers(draft, [id], { inControlledShutdown: true })),
    (id) => start(id, 'whole'),
    (id) => start(id, 'unsure'),
    function lose(id) {
      const before = heldBy(id);
      const isEmpty = random.chance(0.2);
      logOf(id).length = isEmpty ? 0 : random.below(logOf(id).length + 1);
      if (heldBy(id) < before) losers.add(id);
      start(id, isEmpty ? 'missing' : 'unsure');
    },
    () => decide((draft) => electPreferred(draft, topic(), 0)),
    function move(id) {
      const target = IDS.filter((each) => each !== id);
      try {
        if (random.chance(0.7)) return decide((draft) => reassign(draft, topic(), 0, { target, mayResize: false }));
        const { adding = [] } = partition();
        decide((draft) => cancelReassignment(draft, topic(), 0));
        // As in Kafka, an operator may throw these copies away.
        for (const each of adding) losers.add(each);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
      }
    },
  ];

  for (const id of IDS) start(id, 'whole');
  image.apply({ type: 'Topic', name: 't', topicId: TOPIC_ID });
  const first = { leader: 1, leaderEpoch: 0, partitionEpoch: 0, replicas: [1, 2, 3], isr: [1, 2, 3], directories: [] };
  image.apply(partitionRecord(TOPIC_ID, 0, first));

  for (let step = 0; step < 150; step++) {
    steps[random.chance(0.4) ? random.below(2) : random.below(steps.length)](random.pick(IDS));
    decide((draft) => draft.settleAll());
    const { leader, isr, replicas } = partition();
    for (const id of IDS.filter((each) => !replicas.includes(each))) logs.set(id, []);
    if (leader < 0) continue;
    const where = () =>
      `seed ${seed}, step ${step}: ${JSON.stringify([partition(), committed, [...logs], [...losers]])}`;
    if (!isUp(leader) || !isr.includes(leader)) throw new Error(`A leader is down or out of sync at ${where()}`);
    if (heldBy(leader) === committed.length) continue;
    const isKept = replicas.some((id) => isActive(image.brokers.get(id)) && heldBy(id) === committed.length);
    if (isKept || losers.size < minInsyncReplicas) throw new Error(`A committed record is lost at ${where()}`);
    committed = [];
  }
}

test('a leader has every committed record, unless min.insync.replicas have lost it and no live one has it', () => {
  const reasons = new Map<string, number>();
  for (let seed = 0; seed < SEEDS; seed++) runHistory(seed, reasons);
  expect([...reasons.keys()].sort()).toEqual(['eligible', 'in-sync', 'most-complete']);
});
