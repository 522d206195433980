import { Fetch } from '../../../src/protocol/messages/fetch.ts';
import { ListOffsets } from '../../../src/protocol/messages/list-offsets.ts';
import { Time } from '../../support/broker-requests.ts';
import { splitBatches } from '../../support/wire-batches.ts';
import { BROKER_TIMEOUT_MS, type Client } from './client.ts';
import type { PartitionModel } from './model.ts';
import type { Actor } from './producers.ts';

/** What the partition had promised when a request left, if its broker is bound by that. */
function promisesAt({ cluster }: Client, brokerId: number, model: PartitionModel) {
  const isBound = cluster.isUpToDate(brokerId, model);
  return { startOffset: isBound ? model.promisedStartOffset : 0, endOffset: isBound ? model.promisedEndOffset : 0 };
}

export async function listOffset(client: Client, model: PartitionModel, which: 'earliest' | 'latest') {
  const { offset } = await client.insist(`ListOffsets of the ${which} in ${model.name}`, model, async (id, epoch) => {
    const promised = promisesAt(client, id, model);
    const partitions = [{ partitionIndex: model.index, currentLeaderEpoch: epoch, timestamp: Time[which] }];
    const body = { replicaId: -1, topics: [{ name: model.topic, partitions }], timeoutMs: BROKER_TIMEOUT_MS };
    const response = (await client.call(id, ListOffsets, 10, body))?.topics[0].partitions[0];
    if (response?.errorCode !== 0) return response;
    const floor = which === 'latest' ? promised.endOffset : promised.startOffset;
    if (response.offset < floor)
      model.fail(`b${id} gives ${response.offset} as the ${which} offset, which was ${floor}`);
    if (which === 'latest') model.noteEnd(response.offset);
    else model.noteStart(response.offset, `a ListOffsets at b${id}`);
    return response;
  });
  return offset;
}

/** One fetch, which the model checks. Undefined if the offset is out of range. */
export async function fetch(
  client: Client,
  model: PartitionModel,
  fetchOffset: number,
  isolationLevel: 0 | 1,
  maxBytes: number,
) {
  const request = `Fetch of ${model.name} from ${fetchOffset}${isolationLevel ? ', read_committed,' : ''}`;
  const send = async (id: number, currentLeaderEpoch: number) => {
    const promised = promisesAt(client, id, model);
    const partitions = [{ partition: model.index, currentLeaderEpoch, fetchOffset, partitionMaxBytes: maxBytes }];
    const body = { maxWaitMs: 300, minBytes: 1, isolationLevel, topics: [{ topic: model.topic, partitions }] };
    const checkServed = model.checkerOfServed(client.cluster.broker(id));
    const response = (await client.call(id, Fetch, 12, body))?.responses[0].partitions[0];
    return response && { ...response, promised, checkServed, witness: `${client.name}'s ${request} at b${id}` };
  };
  const response = await client.insist(request, model, send, ['OFFSET_OUT_OF_RANGE']);
  if (response.error !== 'NONE') return undefined;
  const { witness, promised, highWatermark, lastStableOffset, logStartOffset } = response;
  const batches = splitBatches(response.records);
  // Under a maximum age, a fetch from a start that has just moved goes on from the new one.
  const { entries, nextOffset } = model.read(batches, Math.max(fetchOffset, model.ages ? logStartOffset : 0), witness);
  const records = entries.flatMap(({ record }) => record ?? []);
  response.checkServed(records, witness);
  model.noteStart(logStartOffset, witness);
  model.noteEnd(highWatermark);
  client.world.count('fetched records', entries.length);
  if (entries[0]?.offset < promised.startOffset) {
    model.fail(`${witness} gives offset ${entries[0].offset}, though all below ${promised.startOffset} were deleted`);
  }
  const limit = isolationLevel ? lastStableOffset : highWatermark;
  if (entries.at(-1)?.offset >= limit) model.fail(`${witness} gives offset ${entries.at(-1).offset}, beyond ${limit}`);
  if (isolationLevel) {
    // As a client does, this drops a producer's records from the start of each aborted transaction to its marker.
    let listed = response.abortedTransactions ?? [];
    const aborting = new Set<number>();
    for (const { offset, producerId, record, commits } of entries) {
      for (const each of listed) if (each.firstOffset <= offset) aborting.add(each.producerId);
      listed = listed.filter(({ firstOffset }) => firstOffset > offset);
      if (commits === false) aborting.delete(producerId);
      record?.transaction?.settle(aborting.has(producerId) ? 'aborted' : 'committed', `${witness}, at ${offset}`);
    }
  }
  return { batches, records, nextOffset, highWatermark };
}

/** Follows the partitions, and now and then goes back to read what has been compacted or uploaded since. */
export function consumer(client: Client, models: PartitionModel[], isolationLevel: 0 | 1): Actor {
  const { random } = client;
  const positions = new Map<PartitionModel, number>();
  const step = async () => {
    const model = random.pick(models);
    if (random.chance(0.15)) await listOffset(client, model, 'latest');
    if (random.chance(0.15)) positions.set(model, random.below((positions.get(model) ?? 0) + 1));
    const position = positions.get(model) ?? 0;
    const fetched = await fetch(client, model, position, isolationLevel, random.pick([300, 1 << 20, 1 << 20]));
    positions.set(model, fetched?.nextOffset ?? (await listOffset(client, model, 'earliest')));
    return fetched !== undefined;
  };
  return { client, pauseMs: 300, step };
}

/** Reads all of a partition that nobody writes to any more, once its transactions have ended. */
export async function readToEnd(client: Client, model: PartitionModel) {
  const batches: Buffer[] = [];
  let position = await listOffset(client, model, 'earliest');
  for (let endOffset = await listOffset(client, model, 'latest'); position < endOffset; ) {
    const fetched = await fetch(client, model, position, 1, 1 << 20);
    batches.push(...(fetched?.batches ?? []));
    position = fetched?.nextOffset ?? (await listOffset(client, model, 'earliest'));
    if (position >= endOffset) endOffset = await listOffset(client, model, 'latest');
  }
  return batches;
}
