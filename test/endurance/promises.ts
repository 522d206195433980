// What a broker acknowledges besides plain records. Each `write` runs until its connection breaks.
import assert from 'node:assert/strict';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import type { BrokerRequests } from '../support/broker-requests.ts';
import type { SeededRandom } from '../support/random.ts';
import { PROTOCOLS, readCommitted, TransactionalProducer } from '../transactions/producer.ts';

export async function commitOffset(broker: BrokerRequests, name: string, committedOffset: number) {
  await broker.send(FindCoordinator, 4, { keyType: 0, coordinatorKeys: ['g'] });
  const topics = [{ name, partitions: [{ partitionIndex: 0, committedOffset }] }];
  return (await broker.send(OffsetCommit, 8, { groupId: 'g', topics })).topics[0].partitions[0].errorCode;
}

export class Commits {
  acknowledged = -1;

  async write(broker: BrokerRequests): Promise<never> {
    for (;;) {
      assert.equal(await commitOffset(broker, 'plain', this.acknowledged + 1), 0);
      this.acknowledged++;
    }
  }

  async check(broker: BrokerRequests): Promise<void> {
    if (this.acknowledged < 0) return;
    const request = { groupId: 'g', topics: [{ name: 'plain', partitionIndexes: [0] }] };
    const { committedOffset } = (await broker.send(OffsetFetch, 7, request)).topics[0].partitions[0];
    assert(
      [0, 1].includes(committedOffset - this.acknowledged),
      `${committedOffset} is committed, not ${this.acknowledged}`,
    );
  }
}

/** A config that counts upwards, and a topic that comes and goes. */
export class Changes {
  acknowledged = 0;

  async write(broker: BrokerRequests): Promise<never> {
    for (;;) {
      await broker.configure('plain', { 'delete.retention.ms': this.acknowledged + 1 });
      this.acknowledged++;
      await broker.send(CreateTopics, 7, { topics: [{ name: 'passing', numPartitions: 2, replicationFactor: 1 }] });
      assert.equal(await broker.startOffset('passing', 1), 0);
      await broker.deleteTopic('passing');
    }
  }

  async check(broker: BrokerRequests): Promise<void> {
    if (this.acknowledged === 0) return;
    const value = Number((await broker.configsOf('plain'))['delete.retention.ms']);
    assert([0, 1].includes(value - this.acknowledged), `the config is ${value}, not ${this.acknowledged}`);
  }
}

/** Each writes its number to both partitions of `pairs`. */
export class Transactions {
  readonly outcomes: ('aborted' | 'in doubt' | 'committed')[] = [];

  async write(broker: BrokerRequests, random: SeededRandom): Promise<never> {
    const producer = await TransactionalProducer.start(broker, 'pairs', random.pick(PROTOCOLS));
    for (;;) {
      const number = this.outcomes.push('aborted') - 1;
      for (const partition of [0, 1]) {
        assert.equal((await producer.write('pairs', `${number}=v`, { partition })).errorCode, 0);
      }
      const commits = random.chance(0.7);
      if (commits) this.outcomes[number] = 'in doubt';
      assert.equal((await producer.end(commits ? 'commit' : 'abort')).errorCode, 0);
      if (commits) this.outcomes[number] = 'committed';
    }
  }

  async check(broker: BrokerRequests): Promise<void> {
    await TransactionalProducer.start(broker, 'pairs', 'bumping');
    const numbersIn = async (partition: number) =>
      ((await readCommitted(broker, 'pairs', partition)).match(/(?<=:)\d+/g) ?? []).map(Number);
    const seen = await numbersIn(0);
    assert.deepEqual(await numbersIn(1), seen, 'a transaction is in one partition alone');
    const isSeen = new Set(seen);
    const expected = [...this.outcomes.keys()].filter((number) => {
      return this.outcomes[number] === 'committed' || (this.outcomes[number] === 'in doubt' && isSeen.has(number));
    });
    assert.deepEqual(seen, expected, 'the transactions are not those that were committed');
  }
}
