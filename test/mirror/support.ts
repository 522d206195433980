import { expect } from 'vitest';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { At } from '../../src/record/header.ts';
import type { BrokerRequests } from '../support/broker-requests.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';

export const PATIENT = { timeout: 50_000, interval: 50 };

export const mirror = (broker: { address: string }, ...args: (string | number)[]) =>
  runKlamm('mirror', '--bootstrap-server', broker.address, ...args);

export async function mirrorJson(broker: { address: string }, ...args: (string | number)[]) {
  const { stdout, stderr, exitCode } = await mirror(broker, ...args, '--json');
  expect({ exitCode, stderr }, stdout).toEqual({ exitCode: 0, stderr: '' });
  return JSON.parse(stdout);
}

/** A partition's ends and its bytes, but for the leader epochs, which are each cluster's own. */
export async function contentsOf(broker: BrokerRequests, topic: string, partition = 0) {
  const batches = await fetchAllBatches(broker, topic, partition);
  return {
    startOffset: await broker.startOffset(topic, partition),
    endOffset: await broker.endOffset(topic, partition),
    batches: batches.map((batch) => Buffer.from(batch).fill(0, At.leaderEpoch, At.magic).toString('base64')),
  };
}

export async function untilCopied(source: BrokerRequests, copy: BrokerRequests, topic: string, partition = 0) {
  const wanted = await contentsOf(source, topic, partition);
  await expect.poll(() => contentsOf(copy, topic, partition), PATIENT).toEqual(wanted);
}

export async function committedOffset(broker: BrokerRequests, groupId: string, name: string, partition = 0) {
  await broker.send(FindCoordinator, 3, { key: groupId });
  const { topics } = await broker.send(OffsetFetch, 7, { groupId, topics: [{ name, partitionIndexes: [partition] }] });
  return topics[0]?.partitions[0].committedOffset;
}
