import { whenReady } from '../../platform/disk/not-ready.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeLogDirs } from '../../protocol/messages/describe-log-dirs.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/dir-names.ts';
import type { Log } from '../../storage/log/log.ts';
import type { LogDirectory } from '../../storage/manager/log-directory.ts';
import { serve } from '../api-handler.ts';

interface TopicSizes {
  name: string;
  partitions: { partitionIndex: number; partitionSize: number }[];
}

/** Undefined for a log that is offline, or is deleted meanwhile. */
async function sizeOf(log: Log | undefined): Promise<number | undefined> {
  const summary = log && (await whenReady(() => log.summarise()).catch(() => undefined));
  return summary?.segments.reduce((total, segment) => total + segment.sizeBytes, 0);
}

async function sizesIn(directory: LogDirectory, isWanted: (name: PartitionName) => boolean): Promise<TopicSizes[]> {
  const topics = new Map<string, TopicSizes>();
  for (const { topic: name, partition: partitionIndex, log } of [...directory.logs].filter(isWanted)) {
    const partitionSize = await sizeOf(log);
    if (partitionSize === undefined) continue;
    const topic = topics.get(name) ?? { name, partitions: [] };
    topics.set(name, topic);
    topic.partitions.push({ partitionIndex, partitionSize });
  }
  return [...topics.values()];
}

export const describeLogDirs = serve(DescribeLogDirs, async (request, _call, { storage, machine }) => {
  const names = request.topics?.flatMap(({ topic, partitions }) => {
    return partitions.map((partition) => dirNameOf({ topic, partition }));
  });
  const wanted = names && new Set(names);
  const results = storage.directories.map(async (directory) => {
    const logDir = directory.path;
    const topics = await sizesIn(directory, (name) => wanted?.has(dirNameOf(name)) ?? true);
    try {
      if (directory.health.failure) throw directory.health.failure;
      return { logDir, topics, ...machine.disk.space(logDir), isCordoned: storage.isCordoned(directory) };
    } catch {
      return { logDir, errorCode: ErrorCode.KAFKA_STORAGE_ERROR };
    }
  });
  return { results: await Promise.all(results) };
});
