import { basename } from 'node:path';
import { readTopicId } from '../../log/create.ts';
import { parseFileName } from '../../log/file-names.ts';
import type { Disk } from '../../platform/disk.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { parseFolderName } from '../../storage/folder-names.ts';
import { readIdentityFile } from '../../storage/identity.ts';
import { CATALOG_FILE, type Catalog, type Gap, gapsIn, readCatalog } from '../../tiering/catalog.ts';
import { downloadPart, downloadRecords } from '../../tiering/download.ts';
import { readHoldings } from '../../tiering/holdings.ts';
import { partitionFolder, type SegmentName } from '../../tiering/keys.ts';
import { type Manifest, PART_NAMES } from '../../tiering/manifest.ts';
import type { Shelf } from '../../tiering/shelf.ts';
import { bytesOf } from '../view.ts';
import { Findings, type PartitionReport, type VerifyReport } from './report.ts';
import { findTarget } from './target.ts';

export interface RemoteCheck {
  shelf: Shelf;
  onBytes(count: number): void;
}

function totalsOf(disk: Disk, folder: string, { segments }: Catalog): NonNullable<PartitionReport['remote']> {
  const local = disk.list(folder).flatMap(({ name }) => {
    const file = parseFileName(name);
    return file?.kind === '.log' && file.stage === '' ? { name, baseOffset: file.offset } : [];
  });
  const closed = local.sort((a, b) => a.baseOffset - b.baseOffset).slice(0, -1);
  const waiting = closed.filter(({ baseOffset }) => baseOffset >= (segments.at(-1)?.endOffset ?? 0));
  const lagBytes = bytesOf(waiting.flatMap(({ name }) => disk.stat(`${folder}/${name}`) ?? []));
  return { segments: segments.length, sizeBytes: bytesOf(segments), lagBytes };
}

async function isSound({ shelf, onBytes }: RemoteCheck, remoteFolder: string, segment: Manifest): Promise<boolean> {
  try {
    for (const part of PART_NAMES) await downloadPart(shelf, remoteFolder, segment, part);
    for await (const piece of downloadRecords(shelf, remoteFolder, segment)) onBytes(piece.length);
    return true;
  } catch (error) {
    if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') return false;
    throw error;
  }
}

/** Gives what the store holds. */
async function checkStore(
  check: RemoteCheck,
  remoteFolder: string,
  folder: string,
  catalog: Catalog | undefined,
  findings: Findings,
): Promise<Catalog> {
  const holdings = await readHoldings(check.shelf, remoteFolder, catalog);
  const faults = new Map<Gap, string>();
  for (const segment of new Set<SegmentName>([...holdings.lost, ...holdings.segments])) {
    const isLost = holdings.lost.includes(segment);
    if (!isLost && (await isSound(check, remoteFolder, segment as Manifest))) continue;
    const fault = isLost ? 'is missing, whole or in part' : 'is damaged';
    faults.set(segment, `the remote segment ${remoteFolder}${segment.name} ${fault}`);
  }
  const uploadedOffset = Math.max(holdings.segments.at(-1)?.endOffset ?? 0, holdings.progress?.uploadedOffset ?? 0);
  for (const gap of gapsIn(holdings, uploadedOffset)) {
    const isNamed = holdings.lost.some((each) => each.baseOffset <= gap.baseOffset && each.endOffset >= gap.endOffset);
    if (!isNamed) faults.set(gap, `${remoteFolder} lacks offsets ${gap.baseOffset} to ${gap.endOffset - 1}`);
  }
  // A running broker may have deleted some meanwhile.
  const deletedBefore = faults.size > 0 ? (await check.shelf.takeInventory(remoteFolder)).deletedBefore : 0;
  for (const [{ baseOffset, endOffset }, message] of faults) {
    if (endOffset <= deletedBefore) continue;
    const lostOffsets = { first: baseOffset, last: endOffset - 1 };
    findings.add({ severity: 'damage', kind: 'remote', path: folder, lostOffsets, message, isRepairable: false });
  }
  return holdings;
}

/** Adds each tiered partition's remote bytes and upload lag. With `check`, every remote segment is read and checked. */
export async function withRemoteTier(
  disk: Disk,
  report: VerifyReport,
  check: RemoteCheck | undefined,
): Promise<VerifyReport> {
  const { directory, folders } = findTarget(disk, report.path);
  const clusterId = check && directory && readIdentityFile(disk, directory)?.get('cluster.id');
  if (check && !clusterId)
    throw new KlammError(
      'KLAMM_NOT_A_LOG_DIRECTORY',
      `--remote needs the meta.properties of the log directory that holds ${report.path}.`,
    );
  const findings = new Findings();
  const totals = new Map<string, PartitionReport['remote']>();
  for (const folder of folders) {
    const [name, path] = [basename(folder), `${folder}/${CATALOG_FILE}`];
    let catalog = readCatalog(disk, folder);
    if (!catalog && disk.stat(path)) {
      const message = 'it is damaged, and the broker makes it anew from the store';
      findings.add({ severity: 'notice', kind: 'remote', path, message, isRepairable: false });
    }
    const [topicId, partition] = [check && readTopicId(disk, folder), parseFolderName(name)?.partition];
    if (check && clusterId && topicId && partition !== undefined) {
      const held = await checkStore(check, partitionFolder(clusterId, topicId, partition), folder, catalog, findings);
      if (held.segments.length > 0) catalog = held;
    }
    if (catalog) totals.set(name, totalsOf(disk, folder, catalog));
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
