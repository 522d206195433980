// Runs the scripts of tool-scripts.ts through Kafka's tools and through Klamm's commands, and compares what they print.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createTopic } from '../../src/client/admin.ts';
import { Properties, readClientConfig } from '../../src/client/client-config.ts';
import { accepted, ask, Cluster } from '../../src/client/cluster.ts';
import { allResponded, askLeaders } from '../../src/client/leaders.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { systemRandom } from '../../src/platform/random.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { AddPartitionsToTxn } from '../../src/protocol/messages/add-partitions-to-txn.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { InitProducerId } from '../../src/protocol/messages/init-producer-id.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { ShareGroupHeartbeat } from '../../src/protocol/messages/share-group-heartbeat.ts';
import { Attribute } from '../../src/record/header.ts';
import { alterResource } from '../../src/tools/cli/admin/configs.ts';
import { Commands, linesIn } from '../commands/support.ts';
import type { KafkaTools, Tool } from '../support/kafka-tools.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import type { CommandResult } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import * as scripts from './tool-scripts.ts';

export interface Target {
  address: string;
  /** The first broker has two. */
  logDirs: readonly string[];
  tools: KafkaTools;
}

const TWINS = ['java', 'node'] as const;
type Twin = (typeof TWINS)[number];

const CHANGES = /--(add|remove|alter|create|delete|execute|cancel|verify|election-type)\b|grade /;
const PATIENT = { timeoutMs: 60_000 };

let target: Target;
let cluster: Cluster;
let klamm: Commands;
let dir: string;
let changeCount = 0;

/** Brokers apply changes in order, so one that shows a new change has all before it. */
async function untilAllKnow() {
  const [name, value] = ['flush.ms', `${1e9 + ++changeCount}`];
  await alterResource(cluster, 'topics', 'kept', { added: new Map([[name, value]]), deleted: [] });
  const body = { resources: [{ resourceType: 2, resourceName: 'kept', configurationKeys: [name] }] };
  for (const id of cluster.brokers.keys()) {
    const read = () => cluster.onBroker(id, (connection) => connection.call(DescribeConfigs, body));
    await until(`broker ${id} to catch up`, async () => (await read()).results[0].configs[0].value === value, PATIENT);
  }
}

function argumentsOf(text: string, twin: Twin) {
  const filled = text.replaceAll('@', twin).replaceAll('$A', target.logDirs[0]).replaceAll('$B', target.logDirs[1]);
  return filled.split(' ').map((word, index) => {
    if (!/^[{<]/.test(word)) return word;
    writeFileSync(join(dir, `${index}`), word.replace(/^</, ''));
    return join(dir, `${index}`);
  });
}

/** Without what differs between runs: the twin, the metadata's epoch, a topic's id, and transactions' ages and ids. */
function general(text: string, twin: Twin) {
  return text
    .replace(new RegExp(`^.*-${twin === 'java' ? 'node' : 'java'}\\b.*\n`, 'gm'), '')
    .replaceAll(`-${twin}`, '-@')
    .replace(/Epoch: \d+$/gm, 'Epoch')
    .replace(/TopicId: \S+/, 'TopicId')
    .replace(/(?<=\t\d{13} +\t)\d+ +/, 'AGE')
    .replace(/(?<=^end-@\t\d +\t)\d+ +(.*\t)\d+ *\t$/m, 'PRODUCER$1AGE');
}

const inAnyOrder = (text: string) =>
  text
    .split('\n')
    .map((line) =>
      line
        .replace(/^ \t/, '\t')
        .split(/(?<=-\d),|(?<=\t)(?=\w+-\d)|(?<=-\d)(?= *\t)/)
        .sort()
        .join('|'),
    )
    .sort()
    .join('\n');

async function play(script: string, twin: Twin) {
  const results: (CommandResult & { line: string; mark: string; expected: string })[] = [];
  for (const line of linesIn(script)) {
    const [text, expected = ''] = line.slice(2).split(' # ');
    const [mark, [command, ...args]] = [line[0], argumentsOf(text, twin)];
    if (mark === '-') await klamm.ok([command, ...args]);
    else if (mark === '*') {
      await until(line, async () => new RegExp(expected).test(await klamm.ok([command, ...args])), PATIENT);
    } else {
      const result = await (twin === 'node'
        ? klamm.run([command, ...args])
        : target.tools.run(`kafka-${command}` as Tool, ['--bootstrap-server', target.address, ...args]));
      results.push({ ...result, stdout: general(result.stdout, twin), line, mark, expected });
    }
    if (CHANGES.test(text)) await untilAllKnow();
  }
  return results;
}

async function expectAlike(script: string, prepare?: (twin: Twin) => Promise<unknown>) {
  const runs: Awaited<ReturnType<typeof play>>[] = [];
  for (const twin of TWINS) {
    await prepare?.(twin);
    runs.push(await play(script, twin));
  }
  for (const [index, theirs] of runs[0].entries()) {
    const [ours, { line, mark, expected }] = [runs[1][index], theirs];
    const context = `${line}\nKafka's: ${theirs.stdout.slice(0, 500)}${theirs.stderr.slice(0, 300)}\nKlamm's: ${ours.stderr}`;
    const codes = { '=': [0, 0], '~': [0, 0], '1': [1, 1], '!': [1, 1], '?': [0, 1] }[mark];
    expect.soft([theirs.exitCode, ours.exitCode], context).toEqual(codes);
    if (mark === '!' || mark === '?')
      expect.soft(linesIn(ours.stderr), context).toEqual([expect.stringContaining(expected)]);
    if (mark === '?') expect.soft(theirs.stdout, context).toMatch(/error|doesn't exist/i);
    // An error among a table's results is part of the output.
    if (mark === '!' || (mark === '?' && ours.stdout === '')) continue;
    const shape = mark === '=' ? String : inAnyOrder;
    expect.soft(shape(ours.stdout), context).toBe(shape(theirs.stdout));
  }
  return runs[1];
}

async function create(name: string, ...lists: number[][]) {
  const assignments = lists.map((brokerIds, partitionIndex) => ({ partitionIndex, brokerIds }));
  const configs = [{ name: 'retention.ms', value: '-1' }];
  await createTopic(cluster, { name, numPartitions: -1, replicationFactor: -1, assignments, configs });
}

async function append(topic: string, partition: number, records: Buffer, transactionalId: string | null = null) {
  const topicData = [{ name: topic, partitionData: [{ index: partition, records }] }];
  const body = { transactionalId, acks: -1, timeoutMs: 30_000, topicData };
  const outcomes = await askLeaders(cluster, [{ topic, partition }], {
    what: 'append to',
    send: async (connection) => [
      { ...(await connection.call(Produce, body)).responses[0].partitionResponses[0], topic, partition },
    ],
  });
  allResponded(outcomes);
}

/** Leaves a transaction open in these partitions, with a record of long ago in each. */
async function begin(transactionalId: string, topic: string, partitions: number[], { isAnnounced = true } = {}) {
  const init = ask('begin', InitProducerId, { transactionalId, transactionTimeoutMs: 900_000 });
  const { producerId, producerEpoch } = await cluster.onTransactionCoordinator(transactionalId, init);
  const body = {
    v3AndBelowTransactionalId: transactionalId,
    v3AndBelowProducerId: producerId,
    v3AndBelowProducerEpoch: producerEpoch,
    v3AndBelowTopics: [{ name: topic, partitions }],
  };
  if (isAnnounced && partitions.length > 0) {
    await cluster.onTransactionCoordinator(transactionalId, async (connection) => {
      const [{ resultsByPartition }] = (await connection.send(AddPartitionsToTxn, 3, body)).resultsByTopicV3AndBelow;
      for (const { partitionErrorCode: errorCode } of resultsByPartition) accepted('add a partition', { errorCode });
    });
  }
  const fields = { producerId, producerEpoch, baseSequence: 0, attributes: Attribute.transactional };
  for (const partition of partitions) await append(topic, partition, batchOf('a=1', 1000, fields), transactionalId);
}

export function testLikeKafkasTools(kind: 'kafka' | 'klamm', getTarget: () => Target) {
  describe("prints what Kafka's tool prints", { timeout: 300_000 }, () => {
    beforeAll(async () => {
      [target, dir] = [getTarget(), temporaryDir()];
      klamm = new Commands(target.address);
      const config = readClientConfig(new Properties([['bootstrap.servers', target.address]]));
      cluster = await Cluster.open(config, { clock: systemClock, network: nodeNetwork, random: systemRandom });
      await create('kept', [1, 2, 3], [2, 3, 1]);
      for (const partition of [0, 1]) await append('kept', partition, batchOf('a=1 b=2 c=3'));
    });

    afterAll(() => {
      cluster?.close();
      removeDir(dir);
    });

    test('the commands for topics, configs, groups and offsets', () => expectAlike(scripts.OLDER));
    if (kind === 'klamm') test('what no broker has a part in', () => expectAlike(scripts.WITHOUT_BROKER));
    test('acls', () => expectAlike(scripts.ACLS));
    test('features', () => expectAlike(scripts.FEATURES));
    test('leader-election', () => expectAlike(scripts.ELECTIONS));

    test('reassign-partitions', () =>
      expectAlike(scripts.REASSIGNMENTS, async (twin) => {
        await create(`big-${twin}`, [1]);
        for (let count = 0; count < 12; count++) await append(`big-${twin}`, 0, batchOf(`a=${'x'.repeat(900_000)}`));
      }));

    test('share-groups', async () => {
      await klamm.ok('share-groups --reset-offsets --group busy --topic kept:0 --to-earliest --execute');
      const member = { groupId: 'busy', memberId: 'a-member-with-a-long-id', memberEpoch: 0 };
      const beat = async () => {
        const body = { ...member, subscribedTopicNames: ['kept'] };
        const response = await cluster.onCoordinator('busy', ask('join', ShareGroupHeartbeat, body));
        member.memberEpoch = response.memberEpoch;
        return response.assignment?.topicPartitions[0]?.partitions.length === 2;
      };
      await until('an assignment', beat, PATIENT);
      const timer = setInterval(beat, 3000);
      onTestFinished(() => clearInterval(timer));
      await expectAlike(scripts.SHARE_GROUPS);
    });

    test('transactions', async () => {
      await begin('open', 'kept', [0, 1]);
      await begin('idle', 'kept', []);
      await expectAlike(scripts.TRANSACTIONS);
      const verify = (value: boolean) =>
        klamm.ok(`configs --alter --broker-defaults --add-config transaction.partition.verification.enable=${value}`);
      // Only Kafka can be made to take records that the coordinator knows nothing of.
      const hangs = kind === 'kafka';
      if (hangs) await verify(false);
      const [found] = await expectAlike(scripts.ENDINGS, async (twin) => {
        await create(`end-${twin}`, [2], [2]);
        await begin(`end-${twin}`, `end-${twin}`, [0]);
        await begin(`lost-${twin}`, `end-${twin}`, [1], { isAnnounced: !hangs });
      });
      expect(linesIn(found.stdout)).toHaveLength(hangs ? 2 : 1);
      if (hangs) await verify(true);
    });
  });
}
