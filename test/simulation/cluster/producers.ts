import { AddOffsetsToTxn } from '../../../src/protocol/messages/add-offsets-to-txn.ts';
import { AddPartitionsToTxn } from '../../../src/protocol/messages/add-partitions-to-txn.ts';
import { EndTxn } from '../../../src/protocol/messages/end-txn.ts';
import { InitProducerId } from '../../../src/protocol/messages/init-producer-id.ts';
import { OffsetCommit } from '../../../src/protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../../../src/protocol/messages/offset-fetch.ts';
import { Produce } from '../../../src/protocol/messages/produce.ts';
import { TxnOffsetCommit } from '../../../src/protocol/messages/txn-offset-commit.ts';
import { Attribute, NO_TIMESTAMP } from '../../../src/record/header.ts';
import type { SeededRandom } from '../../support/random.ts';
import { BROKER_TIMEOUT_MS, type Client, isRetriable } from './client.ts';
import type { TopicPartition } from './cluster.ts';
import { KEY_COUNT, OffsetModel, type PartitionModel, Transaction } from './model.ts';
import { OFFSETS_TOPIC, TRANSACTIONS_TOPIC } from './scenario.ts';

/** Each internal topic has one partition, so its leader is the coordinator. */
export const OFFSETS = { topic: OFFSETS_TOPIC, index: 0, name: `${OFFSETS_TOPIC}-0` };
export const TRANSACTIONS = { topic: TRANSACTIONS_TOPIC, index: 0, name: `${TRANSACTIONS_TOPIC}-0` };

const TRANSACTION_TIMEOUT_MS = 3000;
/** A timeout, or a delayed InitProducerId of its own, can end a producer's transaction under it. */
export const FENCED = ['PRODUCER_FENCED', 'INVALID_PRODUCER_EPOCH', 'INVALID_TXN_STATE', 'TRANSACTION_ABORTABLE'];

/** A batch may have timestamps that are late, in the future or missing, or some of each. */
const ODD_STAMPS: ((nowMs: number, random: SeededRandom) => number)[] = [
  (nowMs, random) => nowMs - random.below(3000),
  (nowMs, random) => nowMs - random.below(20_000),
  (nowMs, random) => nowMs + random.below(random.pick([1000, 100_000])),
  () => NO_TIMESTAMP,
];

/** A client's part of the workload. */
export interface Actor {
  readonly client: Client;
  /** The mean time between two steps. */
  readonly pauseMs: number;
  /** Gives whether the cluster has served it. */
  step(): Promise<boolean>;
  /** For when every transaction's outcome is known. */
  checkAtEnd?(): Promise<void>;
  /** It goes on to the end of the run, and nobody waits for it. */
  readonly neverEnds?: boolean;
}

/** One producer id in one epoch. */
class Session {
  readonly ids: { producerId: number; producerEpoch: number };
  readonly #client: Client;
  readonly #sequences = new Map<PartitionModel, number>();

  constructor(client: Client, { producerId, producerEpoch }: Session['ids']) {
    this.#client = client;
    this.ids = { producerId, producerEpoch };
  }

  /** Sends a few batches without waiting in between, and retries them in order. Gives whether all were acknowledged. */
  async produce(model: PartitionModel, version: number, transaction?: Transaction): Promise<boolean> {
    const client = this.#client;
    const { random, world } = client;
    const continuesSequence = transaction !== undefined && this.#sequences.has(model);
    let pending = Array.from({ length: random.pick([1, 1, 2, 3]) }, () => this.#newBatch(model, transaction));
    const lastBatch = pending.at(-1);
    for (let isRetry = false; ; isRetry = true) {
      const { leaderId } = await client.leaderOf(model);
      const calls = pending.map(({ batch }) =>
        client.call(leaderId, Produce, version, {
          transactionalId: transaction ? client.name : null,
          acks: -1,
          timeoutMs: BROKER_TIMEOUT_MS,
          topicData: [{ name: model.topic, partitionData: [{ index: model.index, records: batch }] }],
        }),
      );
      const unacknowledged: typeof pending = [];
      let isRejected = false;
      for (const [at, each] of pending.entries()) {
        const response = (await calls[at])?.responses[0].partitionResponses[0];
        const isFirst = unacknowledged.length === 0;
        const expected = ['DUPLICATE_SEQUENCE_NUMBER', ...(transaction ? FENCED : [])];
        // A snapshot has only a producer's last batch, and docs/limits.md has an earlier one found in the local log
        // alone.
        const mayBeUnknown = isRetry && each !== lastBatch && model.mayShed;
        // A replica that began after deleted batches may know their producer only by a marker, and then expects sequence
        // 0. In the older protocol sequences run on across transactions, so that one has to abort.
        const mayBeAfterMarker = continuesSequence && model.mayShed;
        if (!isFirst || mayBeUnknown || mayBeAfterMarker || model.isLossy)
          expected.push('OUT_OF_ORDER_SEQUENCE_NUMBER');
        const request = `Produce of ${model.name} record ${each.records[0].id} at b${leaderId}`;
        const error = client.judge(`${request}, offset ${response?.baseOffset}`, response?.errorCode, expected);
        if (error === 'NONE' || error === 'DUPLICATE_SEQUENCE_NUMBER') {
          model.acknowledge(
            each.records,
            error === 'NONE' ? response.baseOffset : undefined,
            `${client.name}'s ${request}`,
          );
          world.count('acknowledged records', each.records.length);
        } else {
          isRejected ||= isFirst && !isRetriable(error);
          unacknowledged.push(each);
        }
      }
      if (isRejected || unacknowledged.length === 0) return !isRejected;
      pending = unacknowledged;
      world.count('retried batches', pending.length);
      await client.backOff();
    }
  }

  #newBatch(model: PartitionModel, transaction: Transaction | undefined) {
    const { random, world, name } = this.#client;
    const { scale = 1, hasOddTimes = false } = model.traits ?? {};
    const stamps =
      hasOddTimes && random.chance(0.4) ? random.pick([...ODD_STAMPS.map((each) => [each]), ODD_STAMPS]) : undefined;
    const contents = Array.from({ length: 1 + random.below(3) }, () => ({
      key: Buffer.from(`k${random.below(KEY_COUNT)}`),
      value: random.chance(0.2) ? null : Buffer.alloc(random.below(80 * scale), random.below(256)),
      timestamp: stamps ? random.pick(stamps)(world.clock.wallMs(), random) : world.clock.wallMs(),
    }));
    const baseSequence = this.#sequences.get(model) ?? 0;
    this.#sequences.set(model, baseSequence + contents.length);
    const attributes = transaction ? Attribute.transactional : 0;
    const writer = `${name} (${this.ids.producerId}, epoch ${this.ids.producerEpoch})`;
    return model.send(contents, writer, transaction, { ...this.ids, baseSequence, attributes });
  }
}

export function idempotentProducer(client: Client, models: PartitionModel[]): Actor {
  let session: Session | undefined;
  const step = async () => {
    const model = client.random.pick(models);
    if (!session || client.random.chance(0.05)) {
      const body = { transactionalId: null, transactionTimeoutMs: 0 };
      session = new Session(
        client,
        await client.insist('InitProducerId', model, (id) => client.call(id, InitProducerId, 4, body)),
      );
    }
    const isDone = await session.produce(model, 9);
    if (!isDone) session = undefined;
    return isDone;
  };
  return { client, pauseMs: 250, step };
}

export const offsetOf = ({ topic, index }: TopicPartition, committedOffset: number) => [
  { name: topic, partitions: [{ partitionIndex: index, committedOffset, committedMetadata: null }] },
];

async function checkOffset(client: Client, offsets: OffsetModel, { topic, index }: TopicPartition) {
  const { groupId } = offsets;
  const { committedOffset, witness } = await client.insist(`OffsetFetch of ${groupId}`, OFFSETS, async (id) => {
    const isUpToDate = client.cluster.isUpToDate(id, OFFSETS);
    const body = { groupId, topics: [{ name: topic, partitionIndexes: [index] }], requireStable: true };
    const response = await client.call(id, OffsetFetch, 7, body);
    const found = response?.errorCode === 0 ? response.topics[0].partitions[0] : response;
    return found && { committedOffset: -1, ...found, witness: isUpToDate && `an OffsetFetch at b${id}` };
  });
  if (!witness) return;
  offsets.check(committedOffset, witness);
  client.world.count('checked offsets');
}

/** Commits a group's offset outside any transaction, and reads it back. */
export function offsetCommitter(client: Client, model: TopicPartition): Actor {
  const offsets = new OffsetModel(client.world, client.name);
  const check = () => checkOffset(client, offsets, model);
  const step = async () => {
    await check();
    const value = offsets.commits.length;
    const commit = { transaction: new Transaction(`${client.name}#${value}`, client.world), mayComeLate: false };
    commit.transaction.state = 'in doubt';
    offsets.commits.push(commit);
    await client.insist(`OffsetCommit of ${value}`, OFFSETS, async (id) => {
      const response = await client.call(id, OffsetCommit, 8, { groupId: client.name, topics: offsetOf(model, value) });
      commit.mayComeLate ||= !response;
      return response?.topics[0].partitions[0];
    });
    commit.transaction.settle('committed', client.name);
    return true;
  };
  return { client, pauseMs: 1000, step, checkAtEnd: check };
}

/** Writes records and an offset in each transaction, by Kafka 4's protocol or by the older one. */
export function transactionalProducer(client: Client, models: PartitionModel[], read: TopicPartition): Actor {
  const { random, world, name: transactionalId } = client;
  const groupId = client.name;
  const isOld = random.chance(0.4);
  const offsets = new OffsetModel(world, groupId);
  let session: Session | undefined;
  let lastSession: Session | undefined;

  const coordinate = async (request: string, send: (id: number) => Promise<{ errorCode: number } | undefined>) =>
    (await client.insist(request, TRANSACTIONS, send, FENCED)).error === 'NONE';

  async function write(model: PartitionModel, transaction: Transaction) {
    const add = async (id: number) => {
      const response = await client.call(id, AddPartitionsToTxn, 3, {
        v3AndBelowTransactionalId: transactionalId,
        v3AndBelowProducerId: session.ids.producerId,
        v3AndBelowProducerEpoch: session.ids.producerEpoch,
        v3AndBelowTopics: [{ name: model.topic, partitions: [model.index] }],
      });
      return response && { errorCode: response.resultsByTopicV3AndBelow[0].resultsByPartition[0].partitionErrorCode };
    };
    if (isOld && !(await coordinate(`AddPartitionsToTxn of ${model.name}`, add))) return false;
    return session.produce(model, isOld ? 11 : 12, transaction);
  }

  async function writeOffset(transaction: Transaction) {
    const body = { transactionalId, groupId, ...session.ids };
    if (isOld && !(await coordinate('AddOffsetsToTxn', (id) => client.call(id, AddOffsetsToTxn, 3, body))))
      return false;
    const value = offsets.commits.push({ transaction, mayComeLate: false }) - 1;
    const topics = offsetOf(read, value);
    const send = async (id: number) =>
      (await client.call(id, TxnOffsetCommit, isOld ? 4 : 5, { ...body, topics }))?.topics[0].partitions[0];
    return (await client.insist(`TxnOffsetCommit of ${value}`, OFFSETS, send, FENCED)).error === 'NONE';
  }

  async function transact(transaction: Transaction): Promise<Session | undefined> {
    const lostBefore = client.lostRequests;
    for (const model of new Set([random.pick(models), random.pick(models)])) {
      if (!(await write(model, transaction))) return;
    }
    if (random.chance(0.6) && !(await writeOffset(transaction))) return;
    // An open transaction holds back consumers, the cleaner and uploads, and may time out.
    if (random.chance(0.3)) await world.clock.sleep(random.pick([100, 300, 1000, 1.5 * TRANSACTION_TIMEOUT_MS]));
    // The producer crashes, and its successor has the transaction aborted.
    if (random.chance(0.08)) return;
    const committed = random.chance(0.65);
    if (committed && transaction.state === 'open') transaction.state = 'in doubt';
    const body = { transactionalId, ...session.ids, committed };
    const request = `EndTxn to ${committed ? 'commit' : 'abort'} ${transaction.name}`;
    const ended = await client.insist(
      request,
      TRANSACTIONS,
      (id) => client.call(id, EndTxn, isOld ? 4 : 5, body),
      FENCED,
    );
    if (ended.error !== 'NONE') return;
    transaction.settle(committed ? 'committed' : 'aborted', client.name);
    world.count(`${transaction.state} transactions`);
    if (!isOld) return new Session(client, ended);
    // In the older protocol only a new epoch keeps a delayed request out of the next transaction.
    return client.lostRequests === lostBefore ? session : undefined;
  }

  async function begin() {
    const body = { transactionalId, transactionTimeoutMs: TRANSACTION_TIMEOUT_MS };
    const ids = await client.insist('InitProducerId', TRANSACTIONS, (id) => client.call(id, InitProducerId, 4, body));
    const { producerId, producerEpoch } = lastSession?.ids ?? ids;
    if (lastSession && (ids.producerId !== producerId || ids.producerEpoch <= producerEpoch)) {
      world.fail(
        `${transactionalId} had id ${producerId} in epoch ${producerEpoch}, and got ${ids.producerId} in ${ids.producerEpoch}`,
      );
    }
    return new Session(client, ids);
  }

  let transactionCount = 0;
  const step = async () => {
    session ??= await begin();
    lastSession = session;
    if (random.chance(0.4)) await checkOffset(client, offsets, read);
    session = await transact(new Transaction(`${transactionalId}#${transactionCount++}`, world));
    return session !== undefined;
  };
  return { client, pauseMs: 400, step, checkAtEnd: () => checkOffset(client, offsets, read) };
}
