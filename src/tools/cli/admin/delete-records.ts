import { Rejection } from '../../../client/cluster.ts';
import { askLeaders, byTopic, flatten, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { DeleteRecords } from '../../../protocol/messages/delete-records.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { isWhole, readPartitionsFile } from './partitions-file.ts';
import { inJavasWords, printExact, reportFailure } from './print.ts';

interface DeleteRecordsFlags extends ConnectFlags {
  offsetJsonFile?: string;
  topic?: string;
  partition?: number;
  offset?: number;
}

type Deletion = TopicPartition & { offset: number };

function deletionsOf({ offsetJsonFile, topic, partition, offset }: DeleteRecordsFlags): Deletion[] {
  if (offsetJsonFile === undefined && topic !== undefined && partition !== undefined && offset !== undefined)
    return [{ topic, partition, offset }];
  if (offsetJsonFile === undefined || (topic ?? partition ?? offset) !== undefined)
    throw mistake('Give either --offset-json-file, or all of --topic, --partition and --offset.');
  return readPartitionsFile(offsetJsonFile, 'delete-records', ({ offset }) =>
    isWhole(offset, -1, Number.MAX_SAFE_INTEGER) ? { offset } : 'an offset from -1 on',
  );
}

export async function deleteRecords(flags: DeleteRecordsFlags): Promise<void> {
  const deletions = deletionsOf(flags);
  await withCluster(flags, async (cluster) => {
    const outcomes = await askLeaders(cluster, deletions, {
      what: 'delete records of',
      async send(connection, own) {
        const topics = byTopic(own, ({ partition, offset }) => ({ partitionIndex: partition, offset }));
        const timeoutMs = cluster.config.requestTimeoutMs;
        return flatten((await connection.call(DeleteRecords, { topics, timeoutMs })).topics);
      },
    });
    const lines = deletions.map((deletion) => {
      const outcome = outcomes.get(deletion);
      const start = `partition: ${nameOf(deletion)}\t`;
      if (!(outcome instanceof KlammError)) return `${start}low_watermark: ${outcome?.lowWatermark}`;
      return `${start}error: ${outcome instanceof Rejection ? inJavasWords(outcome).text : outcome.message}`;
    });
    await printExact(['Executing records delete operation', 'Records delete operation completed:', ...lines]);
    const failure = [...outcomes.values()].find((outcome) => outcome instanceof KlammError);
    if (failure) reportFailure(messageOf(failure));
  });
}
