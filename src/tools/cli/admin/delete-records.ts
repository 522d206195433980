import { MAX_INT32 } from '../../../client/client-config.ts';
import { Rejection } from '../../../client/cluster.ts';
import { askLeaders, byTopic, flatten, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { DeleteRecords } from '../../../protocol/messages/delete-records.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { readJsonFile } from '../user-files.ts';
import { inJavasWords, printExact, reportFailure } from './print.ts';

interface DeleteRecordsFlags extends ConnectFlags {
  offsetJsonFile?: string;
  topic?: string;
  partition?: number;
  offset?: number;
}

type Deletion = TopicPartition & { offset: number };

function isDeletion(entry: Partial<Record<keyof Deletion, unknown>> | null): entry is Deletion {
  const isWithin = (value: unknown, min: number, max: number): boolean =>
    typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max;
  return (
    typeof entry?.topic === 'string' &&
    isWithin(entry.partition, 0, MAX_INT32) &&
    isWithin(entry.offset, -1, Number.MAX_SAFE_INTEGER)
  );
}

/** The whole file is checked before anything is deleted. */
function readDeletions(path: string): Deletion[] {
  const bad = (fault: string): KlammError =>
    new KlammError('KLAMM_BAD_VALUE', `${path} ${fault}. \`klamm delete-records --help\` has an example.`);
  const plan = readJsonFile(path) as { version?: unknown; partitions?: unknown } | null;
  if ((plan?.version ?? 1) !== 1) throw bad('has a version other than 1');
  if (!Array.isArray(plan?.partitions)) throw bad('has no list of "partitions"');
  const seen = new Set<string>();
  return plan.partitions.map((entry, index) => {
    if (!isDeletion(entry)) throw bad(`needs a topic, a partition and an offset from -1 on in entry ${index + 1}`);
    if (seen.has(nameOf(entry))) throw bad(`names ${nameOf(entry)} twice`);
    seen.add(nameOf(entry));
    return entry;
  });
}

function deletionsOf({ offsetJsonFile, topic, partition, offset }: DeleteRecordsFlags): Deletion[] {
  const deletion = { topic, partition, offset };
  if (offsetJsonFile === undefined && isDeletion(deletion)) return [deletion];
  if (offsetJsonFile !== undefined && (topic ?? partition ?? offset) === undefined)
    return readDeletions(offsetJsonFile);
  throw mistake('Give either --offset-json-file, or all of --topic, --partition and --offset.');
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
