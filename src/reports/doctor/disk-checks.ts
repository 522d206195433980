import { formatBytes, formatDuration, formatTime } from '../../config/units.ts';
import { groupBy } from '../../platform/lists.ts';
import { planRetention } from '../../storage/policy/retention.ts';
import type { DiskForecast, Growth } from '../disk-forecast.ts';
import { indexCommits } from '../lag.ts';
import type { Leftovers } from '../leftovers.ts';
import { bytesOf, type NodeSource, sumOf, type TopicView } from '../view.ts';
import { formatShare, listed } from '../words.ts';
import { capsFor, type TopicGrowth } from './disk-caps.ts';
import { DAY_MS, type Finding, type Fix, fix, type Scene } from './finding.ts';

const WARNING_MS = 30 * DAY_MS;
const CRITICAL_MS = 3 * DAY_MS;
const NEARLY_FULL_SHARE = 0.01;
/** A fix for a full disk leaves this much of it free. */
const RELIEF_SHARE = 0.04;
/** Files that are no segments are worth a word from this share of the disk on. */
const OTHER_FILES_SHARE = 0.1;
const MAX_TOPICS_NAMED = 3;
const NO_LEFTOVERS: Leftovers = { deletedBytes: 0, unused: [] };

/** Those that will grow most come first, and then the largest. */
function byTopic(growths: readonly Growth[], topics: readonly TopicView[]): TopicGrowth[] {
  const byName = groupBy(growths, ({ view }) => view.topic);
  return topics
    .flatMap((topic): TopicGrowth[] => {
      const partitions = byName.get(topic.name) ?? [];
      const total = (name: Exclude<keyof Growth, 'view'>): number => sumOf(partitions, (growth) => growth[name]);
      const [sizeBytes, bytesPerMs, headroomBytes] = [total('sizeBytes'), total('bytesPerMs'), total('headroomBytes')];
      return sizeBytes > 0 ? [{ topic, partitions, sizeBytes, bytesPerMs, headroomBytes }] : [];
    })
    .sort((a, b) => b.headroomBytes - a.headroomBytes || b.sizeBytes - a.sizeBytes);
}

function describeGrowth({ topic, partitions, sizeBytes, bytesPerMs, headroomBytes }: TopicGrowth): string {
  const dirtyBytes = sumOf(topic.config.compacts ? partitions : [], ({ view: { log, cleaner } }) =>
    bytesOf(log.segments.filter(({ endOffset }) => endOffset > (cleaner.firstDirtyOffset ?? 0))),
  );
  const dirty = dirtyBytes > 0 ? ` (${formatBytes(dirtyBytes)} not compacted yet)` : '';
  const holds = `${topic.name} holds ${formatBytes(sizeBytes)}${dirty}`;
  if (headroomBytes === 0) return `${holds}.`;
  const end = headroomBytes === Infinity ? 'and nothing limits it' : `up to ${formatBytes(sizeBytes + headroomBytes)}`;
  return `${holds}, and grows by ${formatBytes(bytesPerMs * DAY_MS)} a day, ${end}.`;
}

function dueBytesOf({ view: { log, config } }: Growth, nowMs: number): number {
  const verdicts = planRetention(log, config, nowMs);
  return bytesOf(log.segments.filter((_, index) => verdicts[index]?.action === 'delete'));
}

export async function diskFills(
  source: NodeSource,
  { directory, growths, fillMs }: DiskForecast,
  allTopics: readonly TopicView[],
  scene: Scene,
): Promise<Finding[]> {
  const { path, totalBytes, usableBytes, failure } = directory;
  const isNearlyFull = directory.isFull || usableBytes < NEARLY_FULL_SHARE * totalBytes;
  if (failure !== undefined || (fillMs > WARNING_MS && !isNearlyFull)) return [];
  const topics = byTopic(growths, allTopics);
  const { deletedBytes, unused } = isNearlyFull ? await source.readLeftovers(path) : NO_LEFTOVERS;
  const dueBytes = isNearlyFull ? sumOf(growths, (growth) => dueBytesOf(growth, scene.nowMs)) : 0;
  const otherBytes = totalBytes - usableBytes - bytesOf(topics) - deletedBytes - bytesOf(unused);
  const delayMs = topics.reduce((most, { topic }) => Math.max(most, topic.config.fileDeleteDelayMs), 0);
  const delay = `file.delete.delay.ms${delayMs > 0 ? ` (${formatDuration(delayMs)})` : ''}`;
  const interval = formatDuration(scene.storage.retentionCheckIntervalMs);
  const when = (holds: boolean, line: string): string[] => (holds ? [line] : []);

  // Room that is on its way counts, or a second look after a fix would ask for more records.
  const isRelieved = deletedBytes + dueBytes >= NEARLY_FULL_SHARE * totalBytes;
  const spareBytes = isNearlyFull
    ? usableBytes + deletedBytes - RELIEF_SHARE * totalBytes
    : 0.8 * usableBytes - NEARLY_FULL_SHARE * totalBytes;
  const commitsFor = indexCommits(await source.readCommits());
  const neededBytes = sumOf(topics, ({ headroomBytes }) => headroomBytes) - usableBytes;
  const more = neededBytes > 0 && neededBytes < Infinity ? `, by at least ${formatBytes(neededBytes)}` : '';
  const dueAtMs = scene.nowMs + fillMs;
  const wait = scene.origin === 'broker' ? 'Wait' : 'Keep a broker running';
  const own = isRelieved
    ? [fix(`${wait}: ${formatBytes(deletedBytes + dueBytes)} will leave the disk with no change`)]
    : capsFor(topics, { directory: path, spareBytes, commitsFor }, scene);
  const enlarge = fix(`Enlarge the disk, or clear other files from it${more}`);
  const isMostlyOthers = isNearlyFull && otherBytes + bytesOf(unused) > bytesOf(topics);
  return [
    {
      kind: 'disk-fills',
      severity: isNearlyFull || fillMs <= CRITICAL_MS ? 'critical' : 'warning',
      directory: path,
      ...(fillMs < Infinity && { dueAtMs }),
      title: directory.isFull
        ? `The disk of ${path} is full, and records are being rejected`
        : fillMs > WARNING_MS || usableBytes === 0
          ? `The disk of ${path} is ${formatShare(1 - usableBytes / totalBytes)} full`
          : `The disk of ${path} fills in ${formatDuration(fillMs)}, at ${formatTime(dueAtMs)}`,
      evidence: [
        `${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} are free, and the segments here take ${formatBytes(bytesOf(topics))}.`,
        ...topics.slice(0, MAX_TOPICS_NAMED).map(describeGrowth),
        ...when(dueBytes > 0, `${formatBytes(dueBytes)} of the segments are due for deletion.`),
        ...when(deletedBytes > 0, `${formatBytes(deletedBytes)} more are deleted already, but still on the disk.`),
        ...when(
          bytesOf(unused) > 0,
          `${formatBytes(bytesOf(unused))} are in directories that no log reads: ${listed(unused.map((each) => each.path))}.`,
        ),
        ...when(
          otherBytes > OTHER_FILES_SHARE * totalBytes,
          `Other files on this disk take ${formatBytes(otherBytes)}.`,
        ),
        ...when(isNearlyFull, `Retention is checked every ${interval}, and deleted files stay for ${delay}.`),
        ...when(
          isNearlyFull && scene.origin === 'directory',
          'A change of configs needs a running broker, and Kafka stops on a full disk. Give it some room first.',
        ),
      ],
      fixes: isMostlyOthers && !isRelieved ? [enlarge, ...own] : [...own, enlarge],
    },
  ];
}

/** For a fix that doubles what a topic keeps. */
export function lackOfRoom(
  { name, config, partitions }: TopicView,
  directories: Scene['directories'],
): Pick<Fix, 'effect'> {
  for (const { path, usableBytes } of config.tiering ? [] : directories) {
    const sizeBytes = sumOf(partitions, ({ directory, log }) => (directory === path ? bytesOf(log.segments) : 0));
    if (sizeBytes > usableBytes)
      return {
        effect: `Take care: ${name} can then grow by ${formatBytes(sizeBytes)}, and ${path} has only ${formatBytes(usableBytes)} free.`,
      };
  }
  return {};
}
