import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/offsets.ts';
import { type LogRecord, readRecords } from '../record/records.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import { expectPartition } from './seeds.ts';

export interface Source {
  topic: HostedTopic;
  partition: number;
  isolation: Isolation;
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitRecords(
  broker: BrokerContext,
  source: Source,
  visit: (record: LogRecord) => void,
): Promise<void> {
  const { topic, partition, isolation } = source;
  const log = expectPartition(topic, partition).logFor(-1);
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.logStartOffset; offset < endOffset; ) {
    const fetched = await fetchOwn(broker, { topic: topic.name, partition, isolation, offset });
    const fromOffset = Math.max(offset, log.logStartOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn({ topic: topic.name, partition }, fetched)) {
      offset = header.lastOffset + 1;
      if (isHidden || header.recordCount === 0) continue;
      for (const record of readRecords(bytes))
        if (record.offset >= fromOffset && record.offset < endOffset) visit(record);
    }
    await broker.machine.clock.nextTurn();
  }
}
