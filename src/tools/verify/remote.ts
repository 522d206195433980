import { basename } from 'node:path';
import type { Disk } from '../../platform/disk/disk.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { bytesOf } from '../../platform/lists.ts';
import { parseDirName, pathOf } from '../../storage/format/file-names.ts';
import { readIdentityFile, readTopicId } from '../../storage/format/meta-properties.ts';
import {
  CATALOG_FILE,
  type Catalog,
  type Gap,
  gapsIn,
  type Manifest,
  PART_NAMES,
  readCatalog,
} from '../../storage/remote/catalog.ts';
import { readRemoteContents } from '../../storage/remote/contents.ts';
import { keySummaryKind, partitionPrefix, type SegmentName } from '../../storage/remote/keys.ts';
import { isCoveredBy } from '../../storage/remote/overlaps.ts';
import type { RemoteStorage } from '../../storage/remote/remote-storage.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import { findTarget } from './directory.ts';
import { Findings, type PartitionReport, type VerifyReport } from './report.ts';

export interface RemoteCheck {
  remoteStorage: RemoteStorage;
  onBytes(count: number): void;
}

function totalsOf(disk: Disk, dir: string, { segments }: Catalog): NonNullable<PartitionReport['remote']> {
  const closed = listPartition(disk, dir)['.log'].slice(0, -1);
  const waiting = closed.filter((baseOffset) => baseOffset >= (segments.at(-1)?.endOffset ?? 0));
  const lagBytes = bytesOf(waiting.flatMap((baseOffset) => disk.stat(pathOf(dir, baseOffset, '.log')) ?? []));
  return { segments: segments.length, sizeBytes: bytesOf(segments), lagBytes };
}

async function isSound(
  { remoteStorage, onBytes }: RemoteCheck,
  remotePrefix: string,
  segment: Manifest,
): Promise<boolean> {
  try {
    for (const part of PART_NAMES) await remoteStorage.downloadPart(remotePrefix, segment, part);
    for (const [index, part] of (segment.keys?.parts ?? []).entries()) {
      const key = remotePrefix + segment.name + keySummaryKind(index);
      await remoteStorage.io.call('getPart', { ...part, key }, remoteStorage.signal);
    }
    for await (const chunk of remoteStorage.downloadRecords(remotePrefix, segment)) onBytes(chunk.length);
    return true;
  } catch (error) {
    if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') return false;
    throw error;
  }
}

/** Returns what the store holds. */
async function checkStore(
  check: RemoteCheck,
  remotePrefix: string,
  dir: string,
  catalog: Catalog | undefined,
  findings: Findings,
): Promise<Catalog> {
  const contents = await readRemoteContents(check.remoteStorage, remotePrefix, catalog);
  const faults = new Map<Gap, string>();
  for (const segment of new Set<SegmentName>([...contents.lost, ...contents.segments])) {
    const isLost = contents.lost.includes(segment);
    if (!isLost && (await isSound(check, remotePrefix, segment as Manifest))) continue;
    const fault = isLost ? 'is missing, whole or in part' : 'is damaged';
    faults.set(segment, `the remote segment ${remotePrefix}${segment.name} ${fault}`);
  }
  const uploadedOffset = Math.max(contents.segments.at(-1)?.endOffset ?? 0, contents.progress?.uploadedOffset ?? 0);
  for (const gap of gapsIn(contents, uploadedOffset)) {
    const isNamed = contents.lost.some((each) => each.baseOffset <= gap.baseOffset && each.endOffset >= gap.endOffset);
    if (!isNamed) faults.set(gap, `${remotePrefix} lacks offsets ${gap.baseOffset} to ${gap.endOffset - 1}`);
  }
  // A running broker may have deleted or rewritten some segments meanwhile.
  const later = faults.size > 0 ? await readRemoteContents(check.remoteStorage, remotePrefix, catalog) : contents;
  const knownNames = new Set(contents.segments.map(({ name }) => name));
  const rewritten = later.segments.filter(({ name, revision }) => revision && !knownNames.has(name));
  for (const [{ baseOffset, endOffset }, message] of faults) {
    if (isCoveredBy({ baseOffset, endOffset }, rewritten, later.deletedBefore)) continue;
    const lostOffsets = { first: baseOffset, last: endOffset - 1 };
    findings.add({ severity: 'damage', kind: 'remote', path: dir, lostOffsets, message });
  }
  return contents;
}

/** Adds each tiered partition's remote bytes and upload lag. With `check`, every remote segment is read and checked. */
export async function withRemoteTier(
  disk: Disk,
  report: VerifyReport,
  check: RemoteCheck | undefined,
): Promise<VerifyReport> {
  const { directory, dirs } = findTarget(disk, report.path);
  const clusterId = check && directory ? readIdentityFile(disk, directory)?.get('cluster.id') : undefined;
  if (check && clusterId === undefined)
    throw new KlammError(
      'KLAMM_NOT_A_LOG_DIRECTORY',
      `--remote needs the meta.properties of the log directory that holds ${report.path}.`,
    );
  const findings = new Findings();
  const totals = new Map<string, PartitionReport['remote']>();
  for (const dir of dirs) {
    const [name, path] = [basename(dir), `${dir}/${CATALOG_FILE}`];
    let catalog = readCatalog(disk, dir);
    if (!catalog && disk.stat(path)) {
      const message = 'it is damaged, and the broker makes it anew from the store';
      findings.add({ severity: 'notice', kind: 'remote', path, message });
    }
    const [topicId, partition] = [check && readTopicId(disk, dir), parseDirName(name)?.partition];
    if (check && clusterId !== undefined && topicId && partition !== undefined) {
      const held = await checkStore(check, partitionPrefix(clusterId, topicId, partition), dir, catalog, findings);
      if (held.segments.length > 0) catalog = held;
    }
    if (catalog) totals.set(name, totalsOf(disk, dir, catalog));
  }
  const { damage, problem, notice } = report.counts;
  return {
    ...report,
    counts: { damage: damage + findings.counts.damage, problem, notice: notice + findings.counts.notice },
    findings: [...report.findings, ...findings.listed],
    partitions: report.partitions.map((each) => {
      const remote = totals.get(each.name);
      return remote ? { ...each, remote } : each;
    }),
    isRemoteChecked: check !== undefined,
  };
}
