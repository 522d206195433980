import type { Choices } from './workload.ts';

export const TOPIC_CHOICES: Choices = {
  'cleanup.policy': ['delete', 'compact', 'compact', 'compact,delete'],
  'internal.segment.bytes': [500, 900, 2500],
  'segment.ms': [2000, 1e9, 1e9],
  'segment.index.bytes': [60, 10_000, 10_000],
  'index.interval.bytes': [0, 150, 4096],
  preallocate: [false, false, true],
  'flush.messages': [1, 7, 1e9, 1e9],
  'klamm.write.caching': [false, true],
  'flush.ms': [20, 1e9, 1e9],
  'retention.ms': [-1, -1, 2000, 30_000],
  'retention.bytes': [-1, -1, 1500],
  'file.delete.delay.ms': [0, 50, 60_000],
  'delete.retention.ms': [0, 100, 10_000],
  'min.cleanable.dirty.ratio': [0, 0, 0.5],
  'min.compaction.lag.ms': [0, 0, 1000],
  'max.compaction.lag.ms': [1000, 1e12, 1e12],
};

export const BROKER_CHOICES: Choices = {
  'log.dirs': ['/data', '/data,/more/data'],
  'log.initial.task.delay.ms': [0, 40],
  'log.retention.check.interval.ms': [40, 400],
  'log.flush.offset.checkpoint.interval.ms': [15, 200, 60_000],
  'log.flush.start.offset.checkpoint.interval.ms': [30, 60_000],
  'klamm.log.dir.reserve.bytes': [0, 200],
  'log.cleaner.backoff.ms': [30, 200],
  'log.cleaner.threads': [1, 2],
  'log.cleaner.dedupe.buffer.size': [400, 1 << 20],
  'log.cleaner.io.buffer.size': [8192],
  'metadata.log.max.record.bytes.between.snapshots': [2000, 1 << 20],
};
