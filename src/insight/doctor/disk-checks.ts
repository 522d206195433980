import { formatBytes, formatDuration, formatTime } from '../../config/units.ts';
import type { DiskForecast, Growth } from '../disk-forecast.ts';
import { bytesOf, type PartitionView, sumOf } from '../view.ts';
import { formatShare } from '../words.ts';
import { configure, DAY_MS, type Finding, type Fix, fix, losing, MIB, type Scene } from './finding.ts';

const WARNING_MS = 30 * DAY_MS;
const CRITICAL_MS = 3 * DAY_MS;
const NEARLY_FULL_SHARE = 0.01;
const MAX_TOPICS_NAMED = 3;
const MAX_TOPICS_CAPPED = 10;

/** A topic's partitions in one directory, taken together. */
interface TopicGrowth extends Growth {
  readonly partitionCount: number;
}

function byTopic(growths: readonly Growth[]): TopicGrowth[] {
  const topics = new Map<string, TopicGrowth>();
  for (const growth of growths) {
    const sum = topics.get(growth.view.topic);
    topics.set(growth.view.topic, {
      view: growth.view,
      partitionCount: 1 + (sum?.partitionCount ?? 0),
      sizeBytes: growth.sizeBytes + (sum?.sizeBytes ?? 0),
      bytesPerMs: growth.bytesPerMs + (sum?.bytesPerMs ?? 0),
      headroomBytes: growth.headroomBytes + (sum?.headroomBytes ?? 0),
    });
  }
  return [...topics.values()].sort((a, b) => b.headroomBytes - a.headroomBytes || b.sizeBytes - a.sizeBytes);
}

/** Settings that hold a topic's partitions within `totalBytes`, overshoot included. */
function capOf(
  { view, partitionCount, bytesPerMs }: TopicGrowth,
  totalBytes: number,
  { storage }: Scene,
): string[] | undefined {
  const { topic, config }: PartitionView = view;
  const roomBytes =
    (totalBytes - bytesPerMs * (storage.retentionCheckIntervalMs + config.fileDeleteDelayMs)) / partitionCount;
  const segmentBytes = Math.min(config.segmentBytes, Math.max(1, Math.floor(roomBytes / 8 / MIB)) * MIB);
  const retentionBytes = Math.min(config.retentionBytes, Math.floor((roomBytes - segmentBytes) / MIB) * MIB);
  if (!(retentionBytes > 0)) return undefined;
  const smaller = segmentBytes < config.segmentBytes && { 'segment.bytes': segmentBytes };
  if (config.tiering?.copies) return configure(topic, { 'local.retention.bytes': retentionBytes, ...smaller });
  return configure(topic, {
    'retention.bytes': retentionBytes,
    // Named, or the limit by size would look like the only one that is meant.
    'retention.ms': config.retentionMs === Infinity ? -1 : config.retentionMs,
    ...smaller,
  });
}

/** Caps the fewest topics that will do, and shares `spareBytes` among them by their rates. It may be negative. */
function capsFor(topics: readonly TopicGrowth[], spareBytes: number, scene: Scene): Fix[] {
  const candidates = topics
    .filter(({ view }) => view.config.deletes && view.log.remote?.problem === undefined)
    .slice(0, MAX_TOPICS_CAPPED);
  for (let count = 1; count <= candidates.length; count++) {
    const capped = candidates.slice(0, count);
    const restBytes = sumOf(topics, (topic) => (capped.includes(topic) ? 0 : topic.headroomBytes));
    if (restBytes > Math.max(0, spareBytes / 2) && count < candidates.length) continue;
    const leftBytes = spareBytes - restBytes;
    const weightOf = (topic: TopicGrowth): number => (leftBytes > 0 ? topic.bytesPerMs : topic.sizeBytes);
    const commands = capped.map((topic) =>
      capOf(topic, topic.sizeBytes + (leftBytes * weightOf(topic)) / sumOf(capped, weightOf), scene),
    );
    if (!commands.every((command) => command !== undefined)) continue;
    const cap = fix('Limit what is kept here to what fits', ...commands);
    return [capped.every(({ view }) => view.config.tiering?.copies) ? cap : losing(cap)];
  }
  return [];
}

function describeGrowth({ view, sizeBytes, bytesPerMs, headroomBytes }: TopicGrowth): string {
  const holds = `${view.topic} holds ${formatBytes(sizeBytes)}`;
  if (headroomBytes === 0) return `${holds}.`;
  const end = headroomBytes === Infinity ? 'and nothing limits it' : `up to ${formatBytes(sizeBytes + headroomBytes)}`;
  return `${holds}, and grows by ${formatBytes(bytesPerMs * DAY_MS)} a day, ${end}.`;
}

export function diskFills({ directory, growths, fillMs }: DiskForecast, scene: Scene): Finding[] {
  const { path, totalBytes, usableBytes, failure } = directory;
  const isNearlyFull = directory.isFull || usableBytes < NEARLY_FULL_SHARE * totalBytes;
  if (failure !== undefined || (fillMs > WARNING_MS && !isNearlyFull)) return [];
  const topics = byTopic(growths);
  const spareBytes = isNearlyFull
    ? usableBytes - 4 * NEARLY_FULL_SHARE * totalBytes
    : 0.8 * usableBytes - NEARLY_FULL_SHARE * totalBytes;
  const neededBytes = sumOf(topics, ({ headroomBytes }) => headroomBytes) - usableBytes;
  const more = neededBytes > 0 && neededBytes < Infinity ? `, by at least ${formatBytes(neededBytes)}` : '';
  const dueAtMs = scene.nowMs + fillMs;
  return [
    {
      kind: 'disk-fills',
      severity: isNearlyFull || fillMs <= CRITICAL_MS ? 'critical' : 'warning',
      directory: path,
      ...(fillMs < Infinity && { dueAtMs }),
      title: directory.isFull
        ? `The disk of ${path} is full, and records are being refused`
        : fillMs > WARNING_MS || usableBytes === 0
          ? `The disk of ${path} is ${formatShare(1 - usableBytes / totalBytes)} full`
          : `The disk of ${path} fills in ${formatDuration(fillMs)}, at ${formatTime(dueAtMs)}`,
      evidence: [
        `${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} are free, and the segments here take ${formatBytes(bytesOf(topics))}.`,
        ...topics.slice(0, MAX_TOPICS_NAMED).map(describeGrowth),
      ],
      fixes: [...capsFor(topics, spareBytes, scene), fix(`Enlarge the disk, or clear other files from it${more}`)],
    },
  ];
}
