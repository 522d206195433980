// Waiting groups: the readers who commit, and what their commits may have let go.
import { EndTxn } from '../../../../src/protocol/messages/end-txn.ts';
import { InitProducerId } from '../../../../src/protocol/messages/init-producer-id.ts';
import { OffsetCommit } from '../../../../src/protocol/messages/offset-commit.ts';
import { TxnOffsetCommit } from '../../../../src/protocol/messages/txn-offset-commit.ts';
import type { Client } from '../client.ts';
import { listOffset } from '../consumers.ts';
import type { PartitionModel } from '../model.ts';
import { type Actor, FENCED, OFFSETS, offsetOf, TRANSACTIONS } from '../producers.ts';
import { GROUPS } from './features.ts';

/** A deletion is decided within 0.2 s of responses for which the broker has waited at most 1 s. */
const MAX_STALE_MS = 1200;

/** A group's offset may have been this from the first time until the second. */
interface Commit {
  offset: number;
  fromMs: number;
  untilMs: number;
  /** A request for it was lost, and so can undo any later one. */
  mayComeLate: boolean;
}

export class GroupsModel {
  readonly names: string[];
  readonly #isForAll: boolean;
  readonly #commits = new Map<string, Commit[]>();
  /** From when each group has certainly had an offset in the topic. */
  readonly #knownSinceMs = new Map<string, number>();

  constructor({ configs }: PartitionModel) {
    this.#isForAll = configs[GROUPS] === '*';
    this.names = this.#isForAll ? ['billing', 'audit'] : String(configs[GROUPS]).split(',');
  }

  noteSent(group: string, offset: number, fromMs: number): Commit {
    const commit = { offset, fromMs, untilMs: Infinity, mayComeLate: false };
    this.#commits.set(group, [...(this.#commits.get(group) ?? []), commit]);
    return commit;
  }

  /** The commit has replaced the group's earlier ones. */
  noteStored(group: string, commit: Commit, wallMs: number) {
    for (const each of this.#commits.get(group)) {
      if (each !== commit && !each.mayComeLate) each.untilMs = Math.min(each.untilMs, wallMs);
    }
  }

  noteKnown(group: string, wallMs: number) {
    if (!this.#knownSinceMs.has(group)) this.#knownSinceMs.set(group, wallMs);
  }

  /** Whether a broker could believe, at some moment between these times, that every group has passed the offset. */
  mayHavePassed(offset: number, fromMs: number, untilMs: number): boolean {
    const earliestMs = fromMs - MAX_STALE_MS;
    const awaited = this.names.filter((group) => !this.#isForAll || this.#knownSinceMs.get(group) < earliestMs);
    const passes = (each: Commit) => each.offset > offset && each.fromMs <= untilMs && each.untilMs >= earliestMs;
    return awaited.every((group) => this.#commits.get(group)?.some(passes));
  }
}

/** A group that lags, is reset now and then, and may commit in transactions, some of which abort. */
export function groupReader(client: Client, models: PartitionModel[], isCalm: () => boolean): Actor {
  const { random, world, name: groupId } = client;
  const usesTransactions = random.chance(0.3);
  const positions = new Map<PartitionModel, number>();

  async function commit(model: PartitionModel, offset: number) {
    const sent = model.groups.noteSent(groupId, offset, world.clock.wallMs());
    await client.insist(`OffsetCommit of ${offset} in ${model.name}`, OFFSETS, async (id) => {
      const response = await client.call(id, OffsetCommit, 8, { groupId, topics: offsetOf(model, offset) });
      sent.mayComeLate ||= !response;
      return response?.topics[0].partitions[0];
    });
    const wallMs = world.clock.wallMs();
    model.groups.noteStored(groupId, sent, wallMs);
    for (const each of models) if (each.topic === model.topic) each.groups.noteKnown(groupId, wallMs);
  }

  /** The transaction's end is acknowledged before its offset counts, so it is not known to replace any. */
  async function transact(model: PartitionModel, offset: number) {
    const init = { transactionalId: groupId, transactionTimeoutMs: 3000 };
    const ids = await client.insist('InitProducerId', TRANSACTIONS, (id) => client.call(id, InitProducerId, 4, init));
    const body = { transactionalId: groupId, producerId: ids.producerId, producerEpoch: ids.producerEpoch };
    const topics = offsetOf(model, offset);
    const send = async (id: number) =>
      (await client.call(id, TxnOffsetCommit, 5, { ...body, groupId, topics }))?.topics[0].partitions[0];
    if ((await client.insist(`TxnOffsetCommit of ${offset} in ${model.name}`, OFFSETS, send, FENCED)).error !== 'NONE')
      return;
    await world.clock.sleep(random.below(2000));
    const committed = random.chance(0.5);
    if (committed) model.groups.noteSent(groupId, offset, world.clock.wallMs());
    const end = (id: number) => client.call(id, EndTxn, 5, { ...body, committed });
    await client.insist(`EndTxn to ${committed ? 'commit' : 'abort'}`, TRANSACTIONS, end, FENCED);
  }

  const step = async () => {
    const model = random.pick(models);
    const endOffset = await listOffset(client, model, 'latest');
    const position = Math.min(positions.get(model) ?? 0, endOffset);
    const ahead = random.chance(0.3) ? endOffset : position + random.below(endOffset - position + 1);
    const offset = random.chance(0.2) ? random.below(position + 1) : ahead;
    // Producers that a budget holds back are served only once the groups have caught up.
    if (isCalm()) await commit(model, endOffset);
    else if (usesTransactions && random.chance(0.5)) await transact(model, ahead);
    else await commit(model, offset);
    positions.set(model, offset);
    return true;
  };
  return { client, pauseMs: random.pick([300, 1000, 2000]), step };
}
