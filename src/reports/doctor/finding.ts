import type { StorageConfig } from '../../config/broker-config.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import type { NodeSource } from '../source/source.ts';
import type { DirectoryView, PartitionView } from '../source/view.ts';
import { listed } from '../words.ts';

export type FindingKind =
  | 'offline-directory'
  | 'offline-partition'
  | 'unknown-end'
  | 'etcd-unreachable'
  | 'broker-absent'
  | 'leaderless-partitions'
  | 'under-min-isr'
  | 'under-replicated'
  | 'unreplicated'
  | 'damage'
  | 'disk-fills'
  | 'retention-exceeds-disk'
  | 'budget-rejects'
  | 'budget-trims'
  | 'erasure-unfinished'
  | 'deletion-held'
  | 'brokers-disagree'
  | 'uncleanable-partition'
  | 'hanging-transaction'
  | 'group-lost-records'
  | 'group-beyond-end'
  | 'group-near-retention'
  | 'group-beyond-tombstones'
  | 'group-holds-back'
  | 'group-never-committed'
  | 'max-age-beats-group'
  | 'max-age-overdue'
  | 'future-timestamps'
  | 'size-only-retention'
  | 'retention-on-compacted'
  | 'trickle-past-retention'
  | 'quiet-compacted'
  | 'remote-storage-off'
  | 'remote-damage'
  | 'uploads-failing'
  | 'uploads-behind'
  | 'remote-replay'
  | 'small-segments'
  | 'hot-partition';

export interface Fix {
  readonly summary: string;
  /** The commands are run in order. Each is a program and its arguments, without the broker's address. */
  readonly commands: readonly (readonly string[])[];
  /** This sentence says what the fix does at once. */
  readonly effect?: string;
  /** These commands end the effect of the first ones, and are run once that has been enough. */
  readonly afterwards?: readonly (readonly string[])[];
  /** The fix deletes records that are kept today, or gives up on reading them. */
  readonly losesRecords: boolean;
}

export interface Finding {
  readonly kind: FindingKind;
  /** A finding is `critical` if records are being lost or held up, or soon will be. */
  readonly severity: 'critical' | 'warning';
  readonly topic?: string;
  readonly group?: string;
  readonly directory?: string;
  /** In a report on a cluster, the finding is of this broker, and a fix that names a path is run there. */
  readonly brokerId?: number;
  /** The harm comes at this time, if that is known. */
  readonly dueAtMs?: number;
  readonly title: string;
  readonly evidence: readonly string[];
  /** Any one of the fixes will do. */
  readonly fixes: readonly Fix[];
}

/** What every check may know besides the topic that it checks. */
export interface CheckContext {
  readonly origin: NodeSource['origin'];
  readonly layers: ConfigLayers;
  readonly storage: StorageConfig;
  readonly directories: readonly DirectoryView[];
  readonly nowMs: number;
  /** This is now for a broker. A directory's broker may have stopped long ago, so there it is the last write. */
  readonly activeUntilMs: number;
}

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
export const MIB = 1024 * 1024;

/** A group is near a limit once this share of it is left. */
export const NEAR_SHARE = 0.25;
/** A fix has commands for this many partitions at most. The next run finds the rest. */
export const MAX_PARTITIONS_IN_FIX = 20;

/** Makes a command's words from a line as it is typed. Each value is one word, whatever it holds. */
export function words(parts: TemplateStringsArray, ...values: (string | number)[]): string[] {
  return parts.flatMap((part, index) => [
    ...part.split(' ').filter(Boolean),
    ...values.slice(index, index + 1).map(String),
  ]);
}

export const configureBrokers = (name: string, value: number): string[] =>
  words`klamm configs --alter --entity-type brokers --entity-default --add-config ${`${name}=${value}`}`;

export function configure(topic: string, settings: Readonly<Record<string, string | number>>): string[] {
  const pairs = Object.entries(settings).map(([name, value]) => `${name}=${value}`);
  return words`klamm configs --alter --topic ${topic} --add-config ${pairs.join(',')}`;
}

export const fix = (summary: string, ...commands: string[][]): Fix => ({ summary, commands, losesRecords: false });

export const losing = (harmless: Fix): Fix => ({ ...harmless, losesRecords: true });

/** Rounds to a whole number of the duration's largest unit, so that a suggestion reads well. */
export function roundDuration(durationMs: number, round: (count: number) => number = Math.ceil): number {
  const unitMs = [DAY_MS, HOUR_MS, MINUTE_MS, 1000].find((each) => durationMs >= each) ?? 1;
  return Math.max(1, round(durationMs / unitMs) * unitMs);
}

/** Gives text such as `orders-0, orders-1 and 3 more`. */
export const namesOf = (views: readonly PartitionView[]): string => listed(views.map(dirNameOf));

export function worstOf<T>(items: readonly T[], badnessOf: (item: T) => number): T | undefined {
  return items.reduce<T | undefined>(
    (worst, item) => (worst && badnessOf(worst) >= badnessOf(item) ? worst : item),
    undefined,
  );
}

/** A finding describes its worst partition, and this line names the others. */
export function alsoIn(cases: readonly (PartitionView | { view: PartitionView })[]): string[] {
  return cases.length > 1
    ? [`This holds for ${namesOf(cases.map((each) => ('view' in each ? each.view : each)))}.`]
    : [];
}
