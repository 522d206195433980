import { basename } from 'node:path';
import { ResourceType } from '../../metadata/config-records.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { readMetadataLog } from '../../metadata/read-image.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { parseDirName } from '../../storage/format/dir-names.ts';
import { IDENTITY_FILE, METADATA_DIR, readIdentity, readIdentityFile } from '../../storage/format/meta-properties.ts';
import { isMember } from '../../storage/manager/membership.ts';
import { wasAnothers } from '../../storage/manager/saved-offsets.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import { Checkpoints } from './checkpoints.ts';
import { type Check, readSmallFile, type Surroundings } from './context.ts';
import type { Finding, Findings, PartitionReport } from './report.ts';
import type { Target } from './target.ts';

const DEFAULT_INDEX_INTERVAL_BYTES = 4096;

/** For an error that bad files or a bad disk can cause. Any other is Klamm's own, and is thrown on. */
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
 * What a log directory knows of its partitions. It is read before them, since a broker only moves it forward. Throws
 * for a format that Klamm does not know, in which sound files could pass for damaged ones.
 */
export class DirectoryFacts {
  readonly stoppedCleanly: boolean | null = null;
  readonly #checkpoints: Checkpoints | undefined;
  readonly #disk: Disk;
  readonly #target: Target;
  readonly #image: MetadataImage | undefined;
  readonly #identityFault: 'missing' | 'damaged' | undefined;
  readonly #metadataFault: Finding | undefined;
  /** It is a KRaft node's, whose other directories are not known here. */
  readonly #lacksMetadata: boolean = false;
  /** Kafka or an earlier release has run on it last. */
  readonly #wasAnothers: boolean = false;
  /** Its metadata is in etcd. */
  readonly isInCluster: boolean = false;

  constructor(disk: Disk, target: Target) {
    const { directory } = target;
    this.#disk = disk;
    this.#target = target;
    if (directory === undefined) return;
    this.#checkpoints = new Checkpoints(disk, directory);
    this.stoppedCleanly = disk.stat(`${directory}/.kafka_cleanshutdown`) !== undefined;
    this.#identityFault = identityFault(disk, directory);
    const isKraft = !this.#identityFault && readIdentityFile(disk, directory)?.get('version') === '1';
    this.isInCluster = isMember(disk, directory);
    if (this.isInCluster) return;
    this.#lacksMetadata = isKraft && !disk.stat(`${directory}/${METADATA_DIR}`);
    this.#wasAnothers = wasAnothers(disk, directory, readSmallFile);
    try {
      const log = disk.stat(`${directory}/${METADATA_DIR}`) && readMetadataLog(disk, directory);
      this.#image = log?.replay.image;
      this.#wasAnothers ||= (log?.replay.brokerIds.size ?? 0) > 0;
    } catch (error) {
      if (codeOf(error) === 'KLAMM_METADATA_UNSUPPORTED') throw error;
      this.#metadataFault = findingFor(error, 'metadata', `${directory}/${METADATA_DIR}`);
    }
  }

  surroundingsOf(dir: string): Surroundings {
    const name = basename(dir);
    const isMetadata = name === METADATA_DIR;
    const parsed = parseDirName(name);
    const topic = parsed && !parsed.fate ? this.#image?.topics.get(parsed.topic) : undefined;
    const setting = (own: string): string | undefined =>
      this.#image?.configs(ResourceType.topic, topic?.name ?? '').get(own);
    // With no checkpoint to ask, the segments that were closed are taken to have been synced.
    const lastBase = this.#checkpoints ? 0 : (listPartition(this.#disk, dir)['.log'].at(-1) ?? 0);
    const saved = this.#checkpoints?.savedOffsetsOf(name);
    const wasCleaned = saved?.firstDirtyOffset !== undefined;
    return {
      dir,
      segmentList: this.#wasAnothers ? 'stale' : this.isInCluster || this.#image ? 'trusted' : 'unsure',
      isInCluster: this.isInCluster,
      isMetadata,
      stoppedCleanly: this.stoppedCleanly === true && !isMetadata && !parsed?.fate,
      recoveryPoint: this.#checkpoints?.offsetOf('recovery-point', name) ?? lastBase,
      highWatermark: this.#checkpoints?.offsetOf('replication', name) ?? 0,
      logStartOffset: saved?.logStartOffset ?? 0,
      isUncompacted: topic !== undefined && !wasCleaned && !setting('cleanup.policy')?.includes('compact'),
      isCheckpointed: this.#checkpoints?.offsetOf('recovery-point', name) !== undefined,
      topicId: topic?.id,
      needsTopicId: topic !== undefined || this.#lacksMetadata || this.isInCluster,
      indexIntervalBytes: Number(setting('index.interval.bytes') ?? DEFAULT_INDEX_INTERVAL_BYTES),
    };
  }

  checkCheckpoints(check: Check, partitions: readonly PartitionReport[]): void {
    this.#checkpoints?.check(check, partitions, this.stoppedCleanly === true);
  }

  /** The files that belong to no partition, but for the checkpoints. */
  check(findings: Findings): void {
    const { path, directory, dirs } = this.#target;
    const names = new Set(dirs.map((dir) => basename(dir)));
    if (this.#metadataFault && names.has(METADATA_DIR)) findings.add(this.#metadataFault);
    if (path !== directory) return;
    if (this.#identityFault) {
      const severity = this.#identityFault === 'damaged' || this.#image ? 'problem' : 'notice';
      const message = `it is ${this.#identityFault}, so no broker starts here. Restore it, or use \`klamm import\``;
      findings.add({ severity, kind: 'identity', path: `${path}/${IDENTITY_FILE}`, message, isRepairable: false });
    }
    if (this.#lacksMetadata) {
      const message =
        "it is not here, so topics' ids and configs go unchecked. A single node needs it in one of its directories, and a broker of a cluster in none";
      findings.add({
        severity: 'notice',
        kind: 'metadata',
        path: `${path}/${METADATA_DIR}`,
        message,
        isRepairable: false,
      });
    }
    for (const name of this.stoppedCleanly ? (this.#checkpoints?.names() ?? []) : []) {
      if (names.has(name) || !(this.isInCluster || this.#image?.topics.has(parseDirName(name)?.topic ?? ''))) continue;
      const message =
        'the directory is gone, though the partition had records at the last stop. Put it back, or start the broker and run `klamm accept-loss`';
      findings.add({
        severity: 'damage',
        kind: 'missing-records',
        path: `${path}/${name}`,
        message,
        isRepairable: false,
      });
    }
  }
}
