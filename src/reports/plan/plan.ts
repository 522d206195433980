import { resolveStorageConfig } from '../../config/broker-config.ts';
import { type LogConfig, resolveLogConfig } from '../../config/log-config.ts';
import { brokerValue, type ConfigLayers } from '../../config/precedence.ts';
import { formatDuration } from '../../config/units.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { KlammError } from '../../platform/errors.ts';
import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import { BUDGET_MARKS, budgetSegmentBytes, exemptionOf } from '../../storage/policy/budget.ts';
import { firstDirtyOffsetOf } from '../../storage/policy/cleaning.ts';
import { remoteCleanedOffsetOf } from '../../storage/policy/remote-cleaning.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import {
  budgetOf,
  type ConfigReport,
  describePolicy,
  isForBrokers,
  parseBrokerProposal,
  parseProposal,
  reportConfigs,
} from '../configs.ts';
import { lastActivityOf, measureWrites } from '../growth.ts';
import { finiteOrNull } from '../lag.ts';
import { countAcrossTiers, expectTopic, type NodeSource } from '../source/source.ts';
import { localConfigOf, type TopicView } from '../source/view.ts';
import {
  type Flow,
  indexEntryBytes,
  indexedEveryBytes,
  type PartitionSize,
  sizePartition,
  type Traffic,
  trafficOf,
  usualBatchRecords,
} from './partition-size.ts';

/** A segment has `.log`, `.index`, `.timeindex` and `.snapshot`. A partition adds its metadata and its epochs. */
const FILES_PER_SEGMENT = 4;
const FILES_PER_PARTITION = 2;
/** A file takes whole blocks: on average half of one more than it holds, and a whole one if it is tiny. */
const BLOCK_BYTES = 4096;
/** These figures are Klamm's resident memory, measured as `docs/explain.md` says. */
const MEMORY_PER_PARTITION_BYTES = 14_000;
const MEMORY_PER_SEGMENT_BYTES = 2000;
const MAX_UNREAD_NAMED = 10;
const SHORT_MEASUREMENT_MS = 3_600_000;

/** With a topic, each field that is given takes the place of what was measured. */
export interface PlanRequest {
  readonly messageBytes?: number | undefined;
  readonly recordsPerSecond?: number | undefined;
  readonly partitions?: number | undefined;
  readonly replicationFactor?: number | undefined;
  readonly batchRecords?: number | undefined;
  readonly compressionRatio?: number | undefined;
  /** A compacted topic has this many distinct keys. */
  readonly keys?: number | undefined;
  /** These are topic configs, such as `retention.ms=1d`. */
  readonly set?: readonly string[] | undefined;
}

/** The plan for one replica of one partition, at its peak. */
export interface PartitionPlan extends PartitionSize {
  readonly indexBytes: number;
  /** The file system adds this much by rounding files up to blocks. */
  readonly blockBytes: number;
  readonly diskBytes: number;
  readonly segments: number;
  readonly files: number;
  readonly memoryBytes: number;
}

/** How the topic fits a log directory that has one replica of each of its partitions, and nothing else. */
interface BudgetFit {
  readonly maxBytes: number;
  /** The topic's own limits would have it take this much there. It is null if nothing limits it. */
  readonly wantedBytes: number | null;
  /** Under `rejects`, it may not be trimmed, so producers get an error once it has filled the budget. */
  readonly outcome: 'fits' | 'trims' | 'rejects';
  /** The budget holds the writes of this much time. */
  readonly keptMs: number;
}

export interface PlanReport {
  readonly topic: string | null;
  readonly measured: Measurement | null;
  readonly policy: string;
  readonly recordsPerSecond: number;
  readonly storedRecordBytes: number;
  /** The count is null if the records' size in the log was measured. */
  readonly batchRecords: number | null;
  readonly keys: number | null;
  readonly partitions: number;
  readonly replicationFactor: number;
  /** This much is written to all replicas together. */
  readonly bytesPerDay: number;
  /** This field and the two after it are null if nothing limits the topic. */
  readonly partition: PartitionPlan | null;
  /** The peak and the average are for all replicas together. The disks must hold the peak. */
  readonly peakBytes: number | null;
  readonly averageBytes: number | null;
  /** The store holds a tiered topic once for all replicas. Its peak is null if nothing limits it. */
  readonly remote: { readonly peakBytes: number | null; readonly bytesPerDay: number } | null;
  readonly budget: BudgetFit | null;
  readonly settings: readonly ConfigReport[];
  readonly caveats: readonly string[];
}

interface PlanBasis {
  readonly layers: ConfigLayers;
  readonly topic?: { name: string; settings: ReadonlyMap<string, string>; partitions: number; measured: Measurement };
}

function missing(message: string): KlammError {
  return new KlammError('KLAMM_BAD_USAGE', message);
}

export async function planTopic(source: NodeSource, name: string, request: PlanRequest): Promise<PlanReport> {
  const view = await expectTopic(source, name);
  const measured = await measureTopic(source, view);
  const topic = { name, settings: view.settings, partitions: view.partitions.length, measured };
  const placed = view.placements?.[0];
  const replicationFactor =
    request.replicationFactor ?? (placed && placed.replicas.length - (placed.adding?.length ?? 0));
  const report = planDisk({ ...request, replicationFactor }, { layers: source.layers, topic });
  const unread = view.offline.map(({ partition, cause }) => `${name}-${partition} is left out. ${cause}`);
  return { ...report, caveats: [...report.caveats, ...source.caveats, ...unread.slice(0, MAX_UNREAD_NAMED)] };
}

export function planDisk(request: PlanRequest, basis: PlanBasis): PlanReport {
  const { topic } = basis;
  const { set = [] } = request;
  const wide = parseBrokerProposal(set.filter(isForBrokers), basis.layers);
  const layers = layersOfTopic(topic?.name ?? '', wide.layers);
  const { partitions = topic?.partitions ?? 1 } = request;
  const replicationFactor = request.replicationFactor ?? Number(brokerValue('default.replication.factor', layers));
  const measured = topic?.measured;
  const proposal = parseProposal(
    set.filter((each) => !isForBrokers(each)),
    new Map(),
    layers,
    topic?.name,
  );
  const own = new Map([...(topic?.settings ?? []), ...proposal]);
  const config = resolveLogConfig(own, layers);
  const { traffic, batchRecords } = readTraffic(request, measured, partitions);
  const keys = config.compacts ? (request.keys ?? measured?.keys ?? null) : null;
  if (request.keys !== undefined && !config.compacts)
    throw missing('--keys is for a compacted topic. Add --set cleanup.policy=compact.');
  if (keys === null && config.compacts && !config.deletes && config.maxAgeMs === Infinity) {
    throw missing("A compacted topic's size goes by how many distinct keys it has. Give --keys.");
  }

  const load = { config, layers, traffic, partitions, keys };
  const { plan, budget } = planWithinBudget(load, isInternalTopic(topic?.name ?? ''));
  const replicas = partitions * replicationFactor;
  const isBounded = plan.peakBytes < Infinity;
  const isShort = measured && request.recordsPerSecond === undefined && measured.spanMs < SHORT_MEASUREMENT_MS;
  return {
    topic: topic?.name ?? null,
    measured: measured ?? null,
    policy: describePolicy({ name: topic?.name ?? '', config }, layers),
    recordsPerSecond: traffic.recordsPerSecond,
    storedRecordBytes: traffic.storedRecordBytes,
    batchRecords,
    keys,
    partitions,
    replicationFactor,
    bytesPerDay: Math.round(86_400 * traffic.recordsPerSecond * traffic.storedRecordBytes * replicationFactor),
    partition: isBounded ? plan : null,
    peakBytes: finiteOrNull(replicas * plan.diskBytes),
    averageBytes: finiteOrNull(Math.round((replicas * plan.diskBytes * plan.averageBytes) / plan.peakBytes)),
    budget,
    remote: config.tiering ? planRemote(load, plan) : null,
    settings: reportConfigs(config, own, layers).map((each) =>
      proposal.has(each.name) || wide.proposal.has(each.givenAs) ? { ...each, source: 'proposed' } : each,
    ),
    caveats: [
      ...(config.retentionGroups
        ? [
            'The groups that the topic waits for are taken to keep up. One that stops adds all that is written meanwhile.',
          ]
        : []),
      ...(isShort
        ? [`The rate was measured over ${formatDuration(measured.spanMs)} only. Give --rate if that was not typical.`]
        : []),
      ...(keys !== null && request.keys === undefined
        ? ['The keys are those that the cleaner has seen so far. Give --keys if more will come.']
        : []),
    ],
  };
}

function readTraffic(
  request: PlanRequest,
  measured: Measurement | undefined,
  partitions: number,
): { traffic: Traffic; batchRecords: number | null } {
  const { messageBytes, recordsPerSecond = measured?.recordsPerSecond, compressionRatio = 1 } = request;
  if (!recordsPerSecond) {
    if (!measured) throw missing('Give --message-size and --rate, or a topic to measure.');
    const cause = measured.keys
      ? 'Compaction has left too little of the last day to tell how fast the topic is written.'
      : 'The topic has had too few writes in the last day to measure.';
    throw missing(`${cause} Give --rate.`);
  }
  if (messageBytes !== undefined) {
    const { batchRecords = usualBatchRecords(messageBytes, recordsPerSecond, partitions) } = request;
    return { traffic: trafficOf({ messageBytes, recordsPerSecond, batchRecords, compressionRatio }), batchRecords };
  }
  if (!measured) throw missing('Give --message-size and --rate, or a topic to measure.');
  if (request.batchRecords !== undefined || request.compressionRatio !== undefined) {
    throw missing('A measured size already includes batching and compression. Give --message-size to plan others.');
  }
  const { storedRecordBytes } = measured;
  const cleanRecordBytes = measured.cleanRecordBytes ?? storedRecordBytes;
  return {
    traffic: { recordsPerSecond, storedRecordBytes, cleanRecordBytes, batchBytes: undefined },
    batchRecords: null,
  };
}

interface Load {
  config: LogConfig;
  layers: ConfigLayers;
  traffic: Traffic;
  partitions: number;
  keys: number | null;
  share?: Flow['share'];
}

const uploadIntervalMsOf = (layers: ConfigLayers): number =>
  Number(brokerValue('remote.log.manager.task.interval.ms', layers));

/** The store holds whole segments, with their indexes, and never the active one. */
function planRemote({ config, layers, traffic, partitions, keys }: Load, local: PartitionPlan): PlanReport['remote'] {
  const bytesPerMs = (traffic.recordsPerSecond * traffic.storedRecordBytes) / 1000 / partitions;
  const roundMs = uploadIntervalMsOf(layers);
  // Its objects go at once, and its passes follow the uploads.
  const {
    keptBytes: limitBytes,
    boundBy,
    peakBytes,
  } = sizePartition({
    config: { ...config, fileDeleteDelayMs: 0, segmentBytes: local.segmentBytes },
    bytesPerMs,
    keptBytes: ((keys ?? Infinity) * traffic.cleanRecordBytes) / partitions,
    checkIntervalMs: roundMs,
    cleanerBackoffMs: roundMs,
  });
  const keptBytes = boundBy === 'compaction' ? peakBytes : limitBytes + bytesPerMs * roundMs;
  const everyBytes = indexedEveryBytes(traffic, config.indexIntervalBytes);
  const withIndexes = partitions * (1 + indexEntryBytes(bytesPerMs / everyBytes) / everyBytes);
  return {
    peakBytes: finiteOrNull(Math.round(Math.ceil(keptBytes / local.segmentBytes) * local.segmentBytes * withIndexes)),
    bytesPerDay: Math.round(86_400_000 * bytesPerMs * withIndexes),
  };
}

function planWithinBudget(load: Load, isInternal: boolean): { plan: PartitionPlan; budget: BudgetFit | null } {
  const { config, layers, traffic, partitions } = load;
  const maxBytes = budgetOf(layers);
  if (maxBytes === undefined) return { plan: planPartition(load), budget: null };
  const roomBytes = (BUDGET_MARKS.trimAbove * maxBytes - resolveStorageConfig(layers).reserveBytes) / partitions;
  const segmentBytes = budgetSegmentBytes(maxBytes, partitions, 0);
  const within = (sizeBytes: number): PartitionPlan => planPartition({ ...load, share: { sizeBytes, segmentBytes } });
  const own = within(Infinity);
  const mayTrim = config.tiering?.copies ?? !exemptionOf({ isInternal, config });
  const outcome = own.diskBytes <= roomBytes ? 'fits' : mayTrim ? 'trims' : 'rejects';
  // The indexes and small files count towards the budget too.
  const full = within(roomBytes);
  const plan = outcome === 'trims' ? within((roomBytes * full.peakBytes) / full.diskBytes) : own;
  const bytesPerMs = (traffic.recordsPerSecond * traffic.storedRecordBytes) / 1000 / partitions;
  const keptMs = Math.round((outcome === 'trims' ? plan.keptBytes : roomBytes) / bytesPerMs);
  return { plan, budget: { maxBytes, wantedBytes: finiteOrNull(partitions * own.diskBytes), outcome, keptMs } };
}

function planPartition({ config, layers, traffic, partitions, keys, share }: Load): PartitionPlan {
  const storage = resolveStorageConfig(layers);
  const bytesPerMs = (traffic.recordsPerSecond * traffic.storedRecordBytes) / 1000 / partitions;
  const everyBytes = indexedEveryBytes(traffic, config.indexIntervalBytes);
  const local = localConfigOf(config);
  // A local copy also waits for its upload.
  const retentionMs = Math.max(local.retentionMs, config.tiering ? uploadIntervalMsOf(layers) : 0);
  const size = sizePartition({
    config: { ...local, retentionMs },
    bytesPerMs,
    keptBytes: ((keys ?? Infinity) * traffic.cleanRecordBytes) / partitions,
    checkIntervalMs: storage.retentionCheckIntervalMs,
    cleanerBackoffMs: storage.cleaner.backoffMs,
    indexedEveryBytes: everyBytes,
    share,
  });
  // The cleaner merges by the sizes from before a pass, which leaves segments about half full.
  const mergedBytes = size.boundBy === 'compaction' ? size.keptBytes + size.copyBytes : 0;
  const segments =
    Math.ceil((2 * mergedBytes) / config.segmentBytes) + Math.ceil((size.peakBytes - mergedBytes) / size.segmentBytes);
  const indexBytes = (size.peakBytes / everyBytes) * indexEntryBytes(bytesPerMs / everyBytes);
  const slackOf = (fileBytes: number): number => Math.max(BLOCK_BYTES / 2, BLOCK_BYTES - fileBytes);
  const slackPerSegment = slackOf(size.peakBytes / segments) + 2 * slackOf(indexBytes / segments / 2) + BLOCK_BYTES;
  const blockBytes = segments * slackPerSegment + (FILES_PER_PARTITION + 1) * BLOCK_BYTES;
  const plan = {
    ...size,
    indexBytes,
    blockBytes,
    diskBytes: size.peakBytes < Infinity ? size.peakBytes + indexBytes + blockBytes : Infinity,
    segments,
    files: segments * FILES_PER_SEGMENT + FILES_PER_PARTITION,
    memoryBytes: MEMORY_PER_PARTITION_BYTES + segments * MEMORY_PER_SEGMENT_BYTES,
  };
  const rounded = Object.entries(plan).map(([name, value]) => [
    name,
    typeof value === 'number' ? Math.round(value) : value,
  ]);
  return Object.fromEntries(rounded) as PartitionPlan;
}

const MIN_SPAN_MS = 1000;

export interface Measurement {
  /** The rate is null if the topic had too few writes in the last day to tell. */
  readonly recordsPerSecond: number | null;
  readonly spanMs: number;
  readonly untilMs: number;
  readonly storedRecordBytes: number;
  /** The clean part of a log has one record for each key. The count is null if there is no clean part. */
  readonly keys: number | null;
  readonly cleanRecordBytes: number | null;
}

async function measureTopic(source: NodeSource, topic: TopicView): Promise<Measurement> {
  const untilMs = source.origin === 'broker' ? source.nowMs() : lastActivityOf([topic], source.nowMs());
  const writes = topic.partitions.map((view) => measureWrites(view, untilMs));
  const spanMs = maxOf(writes, (each) => each.spanMs);
  // A partition that has lost its first records shows less of the past. Any other was idle before its first write.
  const recordsPerMs = sumOf(
    writes,
    (each) => each.records / (each.isStartDeleted ? Math.max(MIN_SPAN_MS, each.spanMs) : spanMs),
  );

  const parts = topic.partitions.map((view) => {
    const { log } = view;
    const cleanedOffset = log.remote
      ? remoteCleanedOffsetOf(log.remote.segments, log.remote.startOffset)
      : firstDirtyOffsetOf(log, view.cleaner);
    const { segments } = acrossTiers(log);
    const clean = segments.slice(0, -1).filter(({ endOffset }) => topic.config.compacts && endOffset <= cleanedOffset);
    return { view, clean, dirty: segments.slice(clean.length) };
  });
  const counts = await Promise.all(parts.map(({ view, clean }) => countAcrossTiers(source, view, clean, Infinity)));
  const keys = sumOf(counts.flat(), (count) => count?.records ?? 0);
  const cleanRecordBytes = keys > 0 ? sumOf(parts, ({ clean }) => bytesOf(clean)) / keys : null;
  const dirty = parts.flatMap((part) => part.dirty);
  const offsets = sumOf(dirty, ({ baseOffset, endOffset }) => endOffset - baseOffset);
  const storedRecordBytes = offsets > 0 ? bytesOf(dirty) / offsets : cleanRecordBytes;
  if (!storedRecordBytes) {
    const message = `${topic.name} holds no records to measure. Leave the topic out, and give --message-size and --rate.`;
    throw new KlammError('KLAMM_NOTHING_TO_MEASURE', message);
  }
  const recordsPerSecond = spanMs >= MIN_SPAN_MS && recordsPerMs > 0 ? 1000 * recordsPerMs : null;
  return {
    recordsPerSecond,
    spanMs: Math.round(spanMs),
    untilMs,
    storedRecordBytes,
    keys: keys || null,
    cleanRecordBytes,
  };
}
