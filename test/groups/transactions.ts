import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AddOffsetsToTxn } from '../../src/protocol/messages/add-offsets-to-txn.ts';
import { EndTxn } from '../../src/protocol/messages/end-txn.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { TxnOffsetCommit } from '../../src/protocol/messages/txn-offset-commit.ts';
import { until } from '../support/until.ts';
import type { GroupRequests, Member } from './requests.ts';

const RETRIABLE: number[] = [
  ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
  ErrorCode.COORDINATOR_NOT_AVAILABLE,
  ErrorCode.NOT_COORDINATOR,
  ErrorCode.CONCURRENT_TRANSACTIONS,
];

function patiently<Response extends { errorCode: number }>(ask: () => Promise<Response>) {
  return until('the transaction coordinator', async () => {
    const response = await ask();
    return !RETRIABLE.includes(response.errorCode) && response;
  });
}

/** A producer whose transactions hold only a group's offsets. `version` is that of its TxnOffsetCommit. */
export class OffsetTransactions {
  group: GroupRequests;
  readonly #version: number;
  readonly #identity: { transactionalId: string; producerId: number; producerEpoch: number };

  constructor(
    group: GroupRequests,
    version: number,
    transactionalId: string,
    producerId: number,
    producerEpoch: number,
  ) {
    this.group = group;
    this.#version = version;
    this.#identity = { transactionalId, producerId, producerEpoch };
  }

  static async start(group: GroupRequests, transactionalId: string, version = 5) {
    await patiently(() => group.via.send(FindCoordinator, 3, { key: transactionalId, keyType: 1 }));
    const request = { transactionalId, transactionTimeoutMs: 900_000 };
    const { producerId, producerEpoch } = await patiently(() => group.via.send(InitProducerId, 4, request));
    return new OffsetTransactions(group, version, transactionalId, producerId, producerEpoch);
  }

  /** The bare request. Gives the error code. */
  async send(name: string, committedOffset: number, by: Partial<Member> = {}, partitionIndex = 0) {
    const { groupId, via } = this.group;
    const topicId =
      this.#version >= 6
        ? (await via.send(Metadata, 12, { topics: [{ name }], allowAutoTopicCreation: false })).topics[0].topicId
        : undefined;
    const topics = [{ name, topicId, partitions: [{ partitionIndex, committedOffset }] }];
    const request = { ...by, generationIdOrMemberEpoch: by.generationId, ...this.#identity, groupId, topics };
    const ask = async () => (await via.send(TxnOffsetCommit, this.#version, request)).topics[0].partitions[0];
    return (await patiently(ask)).errorCode;
  }

  async commit(...args: Parameters<OffsetTransactions['send']>) {
    const { groupId, via } = this.group;
    if (this.#version < 5) await patiently(() => via.send(AddOffsetsToTxn, 3, { ...this.#identity, groupId }));
    return this.send(...args);
  }

  /** Kafka writes its marker after it answers, so unless other transactions are open this waits for that. */
  async end(committed: boolean, { isAlone = true } = {}) {
    const version = this.#version < 5 ? 3 : 5;
    const response = await patiently(() => this.group.via.send(EndTxn, version, { ...this.#identity, committed }));
    if (response.errorCode) throw new Error(`Ending the transaction gave error ${response.errorCode}`);
    if (version === 5) this.#identity.producerEpoch = response.producerEpoch;
    if (!isAlone) return;
    await until('the marker', async () => {
      const offsets = Object.values(await this.group.offsets({ requireStable: true }));
      return offsets.length > 0 && !offsets.includes('unstable');
    });
  }
}
