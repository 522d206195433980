// One partition in its steady state, under even writes. Its size is a saw: it grows by the byte and shrinks by the
// segment.
import type { LogConfig } from '../../config/log-config.ts';
import { OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { rollAgeMsOf } from '../../storage/policy/roll.ts';

export interface Flow {
  readonly config: LogConfig;
  readonly bytesPerMs: number;
  /** Of a compacted log: the size of one record for each of its keys. */
  readonly keptBytes: number;
  readonly checkIntervalMs: number;
  readonly cleanerBackoffMs: number;
  /** The bytes of log for each entry of an index, if the batches' size is known. */
  readonly indexedEveryBytes?: number;
}

/** In bytes of segments. At the peak, the first four add up to `peakBytes`. */
export interface PartitionSize {
  readonly boundBy: 'retention.ms' | 'retention.bytes' | 'compaction' | 'nothing';
  /** What the configs promise to keep. */
  readonly keptBytes: number;
  /** The oldest segment, which stays until all of it may go; or what is written before the cleaner begins. */
  readonly overshootBytes: number;
  /** Written while a segment waits for the next check, and its files for `file.delete.delay.ms`. */
  readonly delayBytes: number;
  /** The cleaner's new segments, beside the old ones. */
  readonly copyBytes: number;
  readonly peakBytes: number;
  readonly averageBytes: number;
  readonly segmentBytes: number;
  readonly rollsBy: 'segment.bytes' | 'segment.ms' | 'max.compaction.lag.ms' | 'segment.index.bytes';
}

type Parts = Omit<PartitionSize, 'peakBytes' | 'segmentBytes' | 'rollsBy'>;

export function sizePartition(flow: Flow): PartitionSize {
  const { config } = flow;
  const [rollsBy, segmentBytes] = sizeSegment(flow);
  const peakOf = (parts: Parts): number => parts.keptBytes + parts.overshootBytes + parts.delayBytes + parts.copyBytes;
  const retained = byRetention(flow, segmentBytes);
  const compacted = config.compacts ? byCompaction(flow, segmentBytes) : undefined;
  // With both policies, the cleaner only decides if all the keys come round within the retention.
  const parts = compacted && compacted.keptBytes < retained.keptBytes ? compacted : retained;
  return { ...parts, peakBytes: peakOf(parts), segmentBytes, rollsBy };
}

function sizeSegment({ config, bytesPerMs, indexedEveryBytes }: Flow): [PartitionSize['rollsBy'], number] {
  const ageMs = rollAgeMsOf(config);
  const entries = Math.floor(config.segmentIndexBytes / Math.max(OFFSET_INDEX.entryBytes, TIME_INDEX.entryBytes)) - 1;
  const limits: [PartitionSize['rollsBy'], number][] = [
    ['segment.bytes', config.segmentBytes],
    [
      ageMs < config.segmentMs ? 'max.compaction.lag.ms' : 'segment.ms',
      bytesPerMs * (ageMs - Math.min(config.segmentJitterMs, ageMs) / 2),
    ],
    ['segment.index.bytes', Math.max(1, entries) * (indexedEveryBytes ?? config.indexIntervalBytes)],
  ];
  return limits.reduce((least, limit) => (limit[1] < least[1] ? limit : least));
}

function byRetention({ config, bytesPerMs, checkIntervalMs, cleanerBackoffMs }: Flow, segmentBytes: number): Parts {
  const byTime = config.deletes ? bytesPerMs * config.retentionMs : Infinity;
  const keptBytes = Math.min(byTime, config.deletes ? config.retentionBytes : Infinity);
  // The cleaner runs retention too, each time that it looks.
  const checkBytes = bytesPerMs * (config.compacts ? Math.min(checkIntervalMs, cleanerBackoffMs) : checkIntervalMs);
  const lingeringBytes = bytesPerMs * config.fileDeleteDelayMs;
  return {
    boundBy: keptBytes === Infinity ? 'nothing' : keptBytes === byTime ? 'retention.ms' : 'retention.bytes',
    keptBytes,
    overshootBytes: segmentBytes,
    delayBytes: checkBytes + lingeringBytes,
    copyBytes: 0,
    averageBytes: keptBytes + (segmentBytes + checkBytes) / 2 + lingeringBytes,
  };
}

function byCompaction({ config, bytesPerMs, keptBytes, cleanerBackoffMs }: Flow, segmentBytes: number): Parts {
  const ratio = config.minCleanableDirtyRatio;
  const neededBytes = Math.min(
    ratio >= 1 ? Infinity : (keptBytes * ratio) / (1 - ratio),
    Math.max(0, bytesPerMs * (config.maxCompactionLagMs - config.minCompactionLagMs) - segmentBytes),
  );
  const lookBytes = bytesPerMs * cleanerBackoffMs;
  const cycleBytes = Math.max((Math.floor(neededBytes / segmentBytes) + 1) * segmentBytes, lookBytes);
  const youngBytes = bytesPerMs * config.minCompactionLagMs;
  const lingeringBytes = bytesPerMs * config.fileDeleteDelayMs;
  return {
    boundBy: cycleBytes === Infinity ? 'nothing' : 'compaction',
    keptBytes,
    overshootBytes: cycleBytes + youngBytes,
    delayBytes: Math.min(lookBytes, segmentBytes) + lingeringBytes,
    copyBytes: keptBytes,
    averageBytes:
      keptBytes * (1 + Math.min(1, lingeringBytes / cycleBytes)) +
      youngBytes +
      (cycleBytes + Math.min(lookBytes, segmentBytes)) / 2 +
      lingeringBytes,
  };
}
