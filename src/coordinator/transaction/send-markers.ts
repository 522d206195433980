import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { WriteTxnMarkers } from '../../protocol/messages/write-txn-markers.ts';
import type { Replication } from '../../replication/replication.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import { type MarkerOrder, writeMarker } from './markers.ts';
import { byTopic, splitName } from './transaction.ts';

const VERSION = 2;
/** How often a leader that has not answered is checked for still being the leader. */
const LOOK_MS = 100;
const FIRST_PAUSE_MS = 5;
const MAX_PAUSE_MS = 500;

interface Delivery {
  readonly order: MarkerOrder;
  /** Each partition leaves it once it has the marker, has moved beyond it, or is deleted. */
  readonly unmarked: Set<string>;
  isWanted(): boolean;
  warn(fault: string): void;
}

/** Has each partition's leader write the marker, however long that takes, unless it is no longer wanted. */
export async function sendMarkers(
  parts: CoordinatorParts,
  replication: Replication,
  delivery: Delivery,
): Promise<void> {
  const { clock } = parts.machine;
  const { unmarked, isWanted } = delivery;
  const leaderOf = (name: string): number | undefined => {
    const [topic, index] = splitName(name);
    return parts.controller.image.topics.get(topic)?.partitions[index]?.leader;
  };
  /** Resolves when `work` ends or the time is up, whichever is first, to whether it has ended. */
  const waitFor = (work: Promise<unknown> | undefined, limitMs: number): Promise<boolean> =>
    new Promise((resolve) => {
      const timer = clock.after(limitMs, () => resolve(false));
      void work?.then(() => {
        timer.cancel();
        resolve(true);
      });
    });
  for (let pauseMs = FIRST_PAUSE_MS; isWanted(); pauseMs = Math.min(MAX_PAUSE_MS, 2 * pauseMs)) {
    const byLeader = new Map<number, string[]>();
    for (const name of unmarked) {
      const leader = leaderOf(name);
      if (leader === undefined) unmarked.delete(name);
      else if (leader >= 0 && !byLeader.get(leader)?.push(name)) byLeader.set(leader, [name]);
    }
    const rounds = [...byLeader].map(async ([leader, names]) => {
      const sending = send(parts, replication, leader, names, delivery).catch((error: unknown) => {
        if (pauseMs === MAX_PAUSE_MS) delivery.warn(messageOf(error));
      });
      while (!(await waitFor(sending, LOOK_MS))) {
        if (!isWanted() || names.some((name) => leaderOf(name) !== leader)) return;
      }
    });
    await Promise.all(rounds);
    if (unmarked.size === 0) return;
    await waitFor(undefined, pauseMs);
  }
}

async function send(
  { replicas }: CoordinatorParts,
  { nodeId, peers }: Replication,
  leader: number,
  names: readonly string[],
  { order, unmarked }: Delivery,
): Promise<void> {
  let fault: string | undefined;
  const note = (name: string, errorCode: number): void => {
    if (errorCode === ErrorCode.NONE || errorCode === ErrorCode.INVALID_PRODUCER_EPOCH) unmarked.delete(name);
    else fault = `Broker ${leader} rejects the marker for ${name} with error ${errorCode}.`;
  };
  if (leader === nodeId) {
    const writes = names.map(async (name) => {
      const [topic, index] = splitName(name);
      const partition = replicas.byName.get(topic)?.partitions[index];
      await (partition && writeMarker(partition, order))?.then(
        () => note(name, ErrorCode.NONE),
        (error: unknown) => note(name, partition?.errorCodeFor(error) as number),
      );
    });
    await Promise.all(writes);
  } else {
    const topics = byTopic(names).map(({ topic, partitions }) => ({ name: topic, partitionIndexes: partitions }));
    const marker = { ...order, transactionResult: order.commits, transactionVersion: order.protocol, topics };
    const { markers } = await peers.call(leader, WriteTxnMarkers, VERSION, { markers: [marker] });
    for (const { name, partitions } of markers[0]?.topics ?? []) {
      for (const { partitionIndex, errorCode } of partitions) note(`${name}-${partitionIndex}`, errorCode);
    }
  }
  if (fault) throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, fault);
}
