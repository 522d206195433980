import { basename, dirname, resolve } from 'node:path';
import type { MetadataImage } from '../../metadata/image.ts';
import { readMetadataLog } from '../../metadata/read-image.ts';
import { ResourceType } from '../../metadata/records.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { unreadable } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { formatCheckpoint } from '../../storage/format/checkpoint-format.ts';
import { parseDirName, parseFileName } from '../../storage/format/file-names.ts';
import {
  CLEAN_MARKER,
  IDENTITY_FILE,
  METADATA_DIR,
  readIdentity,
  readIdentityFile,
  TOPIC_ID_FILE,
} from '../../storage/format/meta-properties.ts';
import { type CheckpointRow, formatOffsets, parseOffsets } from '../../storage/manager/checkpoint.ts';
import { isMember } from '../../storage/manager/membership.ts';
import { readSavedOffsets, wasUsedByAnotherProgram } from '../../storage/manager/saved-offsets.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import {
  type Check,
  type Finding,
  type Findings,
  type PartitionContext,
  type PartitionReport,
  readSmallFile,
  wrongFile,
} from './report.ts';

export interface VerifyTarget {
  path: string;
  /** Undefined for a partition's directory that lies outside any log directory. */
  directory: string | undefined;
  dirs: string[];
}

function isLogDirectory(disk: Disk, path: string): boolean {
  return [IDENTITY_FILE, 'recovery-point-offset-checkpoint', '.lock'].some((name) => disk.stat(`${path}/${name}`));
}

function listEntries(disk: Disk, path: string): ReturnType<Disk['list']> {
  if (disk.stat(path)?.isDirectory === false) {
    throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', `${path} is a file. Give the directory that holds it.`);
  }
  try {
    return disk.list(path);
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** What a path on the command line stands for. */
export function findTarget(disk: Disk, given: string): VerifyTarget {
  const path = resolve(given);
  const entries = listEntries(disk, path);
  if (entries.some(({ name }) => parseFileName(name) || name === TOPIC_ID_FILE)) {
    // Through a link, the parent that the system finds is another than the one in the path.
    const directory = [dirname(path), `${path}/..`].find((parent) => isLogDirectory(disk, parent));
    return { path, directory, dirs: [path] };
  }
  const isPartition = (name: string): boolean => parseDirName(name) !== undefined && !parseDirName(name)?.fate;
  const dirs = entries
    .filter(({ name, isDirectory }) => isDirectory && isPartition(name))
    .map(({ name }) => `${path}/${name}`);
  if (dirs.length > 0 || isLogDirectory(disk, path)) {
    const { compare } = new Intl.Collator('en', { numeric: true });
    return { path, directory: path, dirs: dirs.sort((a, b) => compare(basename(a), basename(b))) };
  }
  const message = `${path} holds no partitions and no segments. Give one of log.dirs, or a partition's directory in it.`;
  throw new KlammError('KLAMM_NOT_A_LOG_DIRECTORY', message);
}

const KINDS = ['recovery-point', 'replication', 'log-start', 'cleaner'] as const;
type Kind = (typeof KINDS)[number];

/** A log directory's four files of offsets by partition. */
class Checkpoints {
  /** The offsets as the broker will believe them. */
  readonly savedOffsetsOf: ReturnType<typeof readSavedOffsets>;
  readonly #directory: string;
  /** Each file's offsets by the name of the partition's directory, or undefined if the file is damaged. */
  readonly #offsets = new Map<Kind, Map<string, number> | undefined>();
  /** A repair keeps a file's checksum, or the directory would pass for one that another program wrote last. */
  readonly #sealed = new Set<Kind>();

  constructor(disk: Disk, directory: string) {
    this.#directory = directory;
    this.savedOffsetsOf = readSavedOffsets(disk, directory, readSmallFile);
    for (const kind of KINDS) {
      const file = parseOffsets(readSmallFile(disk, this.#pathOf(kind)) ?? Buffer.alloc(0));
      if (file?.isSealed) this.#sealed.add(kind);
      const offsets = file?.rows.map(([topic, partition, offset]) => [`${topic}-${partition}`, offset] as const);
      this.#offsets.set(kind, offsets && new Map(offsets));
    }
  }

  offsetOf(kind: Kind, name: string): number | undefined {
    return this.#offsets.get(kind)?.get(name);
  }

  /** The partitions that have synced records. */
  names(): string[] {
    return [...(this.#offsets.get('recovery-point') ?? [])].flatMap(([name, offset]) => (offset > 0 ? name : []));
  }

  check(check: Check, partitions: readonly PartitionReport[], stoppedCleanly: boolean): void {
    for (const [kind, offsets] of this.#offsets) {
      const path = this.#pathOf(kind);
      if (!offsets) {
        wrongFile(check, { severity: 'problem', kind: 'checkpoint', path, message: 'the file is damaged' }, () => {
          this.#offsets.set(kind, new Map());
          return formatCheckpoint([]);
        });
        continue;
      }
      const beyond = partitions.filter(({ name, endOffset }) => (offsets.get(name) ?? 0) > endOffset);
      const [first] = beyond;
      // After a loss of power, a start beyond the end rightly says that all the records were deleted.
      if (!first || (kind === 'log-start' && !stoppedCleanly)) continue;
      const more = beyond.length > 1 ? `, and likewise for ${beyond.length - 1} more` : '';
      const message = `it has offset ${offsets.get(first.name)} for ${first.name}, whose log ends at ${first.endOffset}${more}`;
      wrongFile(check, { severity: stoppedCleanly ? 'problem' : 'notice', kind: 'checkpoint', path, message }, () => {
        for (const { name, endOffset } of beyond)
          offsets.set(name, kind === 'log-start' || kind === 'cleaner' ? 0 : endOffset);
        const rows = [...offsets].map(([name, offset]): CheckpointRow => {
          const dash = name.lastIndexOf('-');
          return [name.slice(0, dash), Number(name.slice(dash + 1)), offset];
        });
        return formatOffsets(rows, this.#sealed.has(kind));
      });
    }
  }

  #pathOf(kind: Kind): string {
    return `${this.#directory}/${kind}-offset-checkpoint`;
  }
}

const DEFAULT_INDEX_INTERVAL_BYTES = 4096;

/** Bad files and a bad disk become findings. Any other error is Klamm's own, and is rethrown. */
export function findingFor(error: unknown, kind: Finding['kind'], path: string): Finding {
  if (!codeOf(error) || codeOf(error)?.startsWith('ERR_')) throw error;
  return { severity: 'damage', kind, path, message: messageOf(error).replace(/\.$/, ''), isRepairable: false };
}

function identityFault(disk: Disk, directory: string): 'missing' | 'damaged' | undefined {
  try {
    return readIdentityFile(disk, directory) && readIdentity(disk, directory) ? undefined : 'missing';
  } catch (error) {
    if (codeOf(error) === 'KLAMM_ZOOKEEPER_ERA') return undefined;
    if (codeOf(error) === 'KLAMM_BAD_PROPERTIES' || codeOf(error) === 'KLAMM_BAD_DIRECTORY') return 'damaged';
    throw error;
  }
}

/**
 * What a log directory knows of its partitions. It is read first, since a running broker only moves its offsets
 * forward. The constructor throws for an unknown format, in which sound files could pass for damaged ones.
 */
export class DirectoryFacts {
  readonly stoppedCleanly: boolean | null = null;
  readonly checkpoints: Checkpoints | undefined;
  readonly #disk: Disk;
  readonly #target: VerifyTarget;
  readonly #image: MetadataImage | undefined;
  readonly #identityFault: 'missing' | 'damaged' | undefined;
  readonly #metadataFault: Finding | undefined;
  /** The directory belongs to a KRaft node whose metadata lies in another directory. */
  readonly #lacksMetadata: boolean = false;
  /** Kafka or an earlier release was the last to run on the directory. */
  readonly #wasUsedByAnother: boolean = false;
  /** The node's metadata is in etcd. */
  readonly isInCluster: boolean = false;

  constructor(disk: Disk, target: VerifyTarget) {
    const { directory } = target;
    this.#disk = disk;
    this.#target = target;
    if (directory === undefined) return;
    this.checkpoints = new Checkpoints(disk, directory);
    this.stoppedCleanly = disk.stat(`${directory}/${CLEAN_MARKER}`) !== undefined;
    this.#identityFault = identityFault(disk, directory);
    const isKraft = !this.#identityFault && readIdentityFile(disk, directory)?.get('version') === '1';
    this.isInCluster = isMember(disk, directory);
    if (this.isInCluster) return;
    this.#lacksMetadata = isKraft && !disk.stat(`${directory}/${METADATA_DIR}`);
    this.#wasUsedByAnother = wasUsedByAnotherProgram(disk, directory, readSmallFile);
    try {
      const log = disk.stat(`${directory}/${METADATA_DIR}`) && readMetadataLog(disk, directory);
      this.#image = log?.replay.image;
      this.#wasUsedByAnother ||= (log?.replay.brokerIds.size ?? 0) > 0;
    } catch (error) {
      if (codeOf(error) === 'KLAMM_METADATA_UNSUPPORTED') throw error;
      this.#metadataFault = findingFor(error, 'metadata', `${directory}/${METADATA_DIR}`);
    }
  }

  contextOf(dir: string): PartitionContext {
    const name = basename(dir);
    const isMetadata = name === METADATA_DIR;
    const parsed = parseDirName(name);
    const topic = parsed && !parsed.fate ? this.#image?.topics.get(parsed.topic) : undefined;
    const config = (own: string): string | undefined =>
      this.#image?.configs(ResourceType.topic, topic?.name ?? '').get(own);
    // With no checkpoint to ask, the segments that were closed are taken to have been synced.
    const lastBase = this.checkpoints ? 0 : (listPartition(this.#disk, dir)['.log'].at(-1) ?? 0);
    const saved = this.checkpoints?.savedOffsetsOf(name);
    const wasCleaned = saved?.firstDirtyOffset !== undefined;
    return {
      dir,
      segmentList: this.#wasUsedByAnother ? 'stale' : this.isInCluster || this.#image ? 'trusted' : 'unsure',
      isMetadata,
      stoppedCleanly: this.stoppedCleanly === true && !isMetadata && !parsed?.fate,
      recoveryPoint: this.checkpoints?.offsetOf('recovery-point', name) ?? lastBase,
      highWatermark: this.checkpoints?.offsetOf('replication', name) ?? 0,
      logStartOffset: saved?.logStartOffset ?? 0,
      isUncompacted: topic !== undefined && !wasCleaned && !config('cleanup.policy')?.includes('compact'),
      isCheckpointed: this.checkpoints?.offsetOf('recovery-point', name) !== undefined,
      topicId: topic?.id,
      needsTopicId: topic !== undefined || this.#lacksMetadata || this.isInCluster,
      indexIntervalBytes: Number(config('index.interval.bytes') ?? DEFAULT_INDEX_INTERVAL_BYTES),
    };
  }

  /** Checks the files that belong to no partition, except the checkpoints. */
  check(findings: Findings): void {
    const { path, directory, dirs } = this.#target;
    const names = new Set(dirs.map((dir) => basename(dir)));
    if (this.#metadataFault && names.has(METADATA_DIR)) findings.add(this.#metadataFault);
    if (path !== directory) return;
    if (this.#identityFault) {
      const severity = this.#identityFault === 'damaged' || this.#image ? 'problem' : 'notice';
      const message = `it is ${this.#identityFault}, so no broker starts here. Restore it, or use \`klamm import\``;
      findings.add({ severity, kind: 'identity', path: `${path}/${IDENTITY_FILE}`, message });
    }
    if (this.#lacksMetadata) {
      const message =
        "it is not here, so topics' ids and configs go unchecked. A single node needs it in one of its directories, and a broker of a cluster in none";
      findings.add({ severity: 'notice', kind: 'metadata', path: `${path}/${METADATA_DIR}`, message });
    }
    for (const name of this.stoppedCleanly ? (this.checkpoints?.names() ?? []) : []) {
      if (names.has(name) || !(this.isInCluster || this.#image?.topics.has(parseDirName(name)?.topic ?? ''))) continue;
      const message =
        'the directory is gone, though the partition had records at the last stop. Put it back, or start the broker and run `klamm accept-loss`';
      findings.add({ severity: 'damage', kind: 'missing-records', path: `${path}/${name}`, message });
    }
  }
}
