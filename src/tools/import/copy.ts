import { resolveStorageConfig } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { partitionIndexFor } from '../../coordinator/runtime/internal-topic.ts';
import { keyTextOf, SHARE_STATE_TOPIC } from '../../coordinator/share/records.ts';
import { decodeValue } from '../../coordinator/transaction/transaction.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile, writeFile } from '../../platform/disk/files.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { decode } from '../../protocol/codec.ts';
import { Reader } from '../../protocol/reader.ts';
import { ShareSnapshotKey } from '../../protocol/share-state-records.ts';
import { readRecords } from '../../record/cursor.ts';
import { Attribute } from '../../record/header.ts';
import { formatCheckpoint } from '../../storage/format/checkpoint-format.ts';
import { EPOCH_FILE, parseEpochs } from '../../storage/format/epochs.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/file-names.ts';
import { CLEAN_MARKER, TOPIC_ID_FILE, topicIdText } from '../../storage/format/meta-properties.ts';
import { readSegmentList, writeEmptySegment, writeSegmentList } from '../../storage/format/segment-list.ts';
import { markEndUnknown, readUnknownEnd } from '../../storage/format/unknown-end.ts';
import type { Log } from '../../storage/log/log.ts';
import { createLogContext } from '../../storage/log/log-context.ts';
import { replayBatches } from '../../storage/log/replay-batches.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { LogManager } from '../../storage/manager/log-manager.ts';
import type { LogSpec } from '../../storage/manager/stored-log.ts';
import { NO_LAYERS } from './plan.ts';
import { filesToCopy } from './sources.ts';
import { cannotImport, type ImportOptions, type ImportPlan, type SourceDir, type SourceFile } from './types.ts';

const CHUNK_BYTES = 1024 * 1024;
/** One directory is copied while others wait for their syncs. */
const LANES = 4;

/** A copy gets its name only once it is whole and synced, and keeps its original's time, which retention may go by. */
export function isCopied(disk: Disk, dir: string, { name, sizeBytes, modifiedMs }: SourceFile): boolean {
  const status = name.endsWith('.log') ? disk.stat(`${dir}/${name}`) : undefined;
  return status?.sizeBytes === sizeBytes && status.modifiedMs === modifiedMs;
}

/** Leaves the target as a killed broker would: the directories, and the checkpoints that say how far to trust them. */
export async function copyPartitions(
  disk: Disk,
  { target, onProgress }: ImportOptions,
  plan: ImportPlan,
): Promise<void> {
  const all = plan.topics.flatMap(({ id, dirs }) => dirs.map((dir) => ({ id, dir })));
  const queue = all.values();
  let doneBytes = 0;
  const failures: unknown[] = [];
  const count = (sizeBytes: number): void => {
    if (failures.length > 0) throw failures[0];
    doneBytes += sizeBytes;
    onProgress?.(doneBytes, plan.sizeBytes);
  };
  const lane = async (): Promise<void> => {
    const copier = { disk, chunk: Buffer.allocUnsafeSlow(CHUNK_BYTES), count };
    for (const { id, dir } of queue) await copyDir(copier, dir, `${target}/${dirNameOf(dir)}`, id);
  };
  await Promise.all(Array.from({ length: LANES }, () => lane().catch((error: unknown) => failures.push(error))));
  for (const { dir } of all) {
    if (JSON.stringify(filesToCopy(disk, dir.path)) !== JSON.stringify(dir.files)) throw hasChanged(dir.path);
  }
  if (failures.length > 0) throw failures[0];

  for (const [kind, offsetOf] of [
    ['recovery-point', (dir: SourceDir) => dir.recoveryPoint],
    ['log-start', (dir: SourceDir) => dir.logStartOffset],
    ['cleaner', (dir: SourceDir) => dir.firstDirtyOffset],
  ] as const) {
    const rows = all.flatMap(({ dir }) => (offsetOf(dir) ? [[dir.topic, dir.partition, offsetOf(dir) ?? 0]] : []));
    await replaceFile(disk, `${target}/${kind}-offset-checkpoint`, formatCheckpoint(rows));
  }
}

/** The old cluster may have given out any of this partition's offsets. */
export async function makeAbsent(disk: Disk, target: string, name: PartitionName, topicId: Uuid): Promise<void> {
  const dir = `${target}/${dirNameOf(name)}`;
  disk.makeDirectory(dir);
  writeEmptySegment(disk, dir, 0);
  await markEndUnknown(disk, dir, { cause: 'it was in no source of the import', reachedOffset: 0 });
  await replaceFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(topicId));
}

function hasChanged(path: string): Error {
  return cannotImport(`${path} has changed during the import. Stop the broker that uses it, and run this again.`);
}

interface Copier {
  disk: Disk;
  chunk: Buffer;
  count(sizeBytes: number): void;
}

async function copyDir(copier: Copier, source: SourceDir, dir: string, topicId: Uuid): Promise<void> {
  const { disk } = copier;
  disk.makeDirectory(dir);
  const kept = new Set(source.files.filter((file) => isCopied(disk, dir, file)).map(({ name }) => name));
  for (const { name } of disk.list(dir)) if (!kept.has(name)) await disk.removeAsync(`${dir}/${name}`);
  for (const file of source.files) {
    if (kept.has(file.name)) copier.count(file.sizeBytes);
    else await copyFile(copier, `${source.path}/${file.name}`, `${dir}/${file.name}`, file);
  }
  if (source.isListed) writeSegmentList(disk, dir, readSegmentList(disk, source.path));
  const unknownEnd = readUnknownEnd(disk, source.path);
  if (unknownEnd) await markEndUnknown(disk, dir, unknownEnd);
  // `recoverCopies` syncs this file and the directory, as every start after a kill does.
  writeFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(topicId));
}

/** The file is copied and never hard-linked, since the new node appends to its files. */
async function copyFile({ disk, chunk, count }: Copier, from: string, to: string, file: SourceFile): Promise<void> {
  const part = `${to}.part`;
  const input = disk.open(from, 'read');
  try {
    const output = disk.open(part, 'replace');
    try {
      for (let at = 0; at < file.sizeBytes; at += chunk.length) {
        const bytes = chunk.subarray(0, Math.min(chunk.length, file.sizeBytes - at));
        if ((await input.readAsync(bytes, at)) < bytes.length) throw hasChanged(from);
        output.write([bytes], at);
        count(bytes.length);
      }
    } finally {
      output.close();
    }
  } finally {
    input.close();
  }
  disk.setModified(part, file.modifiedMs);
  await disk.syncAsync(part);
  disk.rename(part, to);
}

/** What a copied partition turns out to hold. */
export interface Recovered {
  startOffset: number;
  endOffset: number;
  /** The highest leader epoch that any record or file shows, or -1. */
  leaderEpoch: number;
  maxProducerId: number;
  hasOpenTransaction: boolean;
  /** The group ids or transactional ids, if this is a coordinator's topic. */
  ids: ReadonlySet<string>;
}

/**
 * Opens the copies as a broker would after a kill, and closes them cleanly. What it warns of joins the plan's notes.
 */
export async function recoverCopies(
  machine: Machine,
  directory: ClaimedDirectory,
  { topics, notes }: ImportPlan,
  descriptorLimit: number,
): Promise<Map<SourceDir, Recovered>> {
  const { disk } = machine;
  const complaints: string[] = [];
  // The indexes were left behind on purpose.
  const complain = (message: string): void => void (message.startsWith('Rebuilt') || complaints.push(message));
  const context = createLogContext(
    { ...machine, logger: { info() {}, warn: complain, error: complain } },
    descriptorLimit,
  );
  const storage = new LogManager(context, [directory], { ...resolveStorageConfig(NO_LAYERS), reserveBytes: 0 });
  const specs = new Map<LogSpec, SourceDir>();
  for (const { name: topic, id: topicId, dirs, configs } of topics) {
    const shared = {
      topic,
      topicId,
      leaderEpoch: 0,
      directoryId: directory.id,
      config: resolveLogConfig(configs, NO_LAYERS),
    };
    for (const dir of dirs) specs.set({ ...shared, partition: dir.partition }, dir);
  }
  const failed = (): Error => cannotImport(`The copy in ${directory.path} does not open. ${complaints.at(-1) ?? ''}`);
  const recovered = new Map<SourceDir, Recovered>();
  try {
    const opened = await storage.load([...specs.keys()]);
    for (const [spec, dir] of specs) {
      const log = opened.get(spec)?.log;
      if (!log) throw failed();
      log.maybeIncrementHighWatermark(log.logEndOffset);
      const facts = COORDINATOR_TOPICS.includes(spec.topic)
        ? await readCoordinatorLog(spec.topic, log, notes)
        : undefined;
      // Recovery forgets an epoch that got no records, but a consumer may have committed it with its offset.
      const filed = parseEpochs(readFile(disk, `${dir.path}/${EPOCH_FILE}`))?.at(-1)?.epoch ?? -1;
      recovered.set(dir, {
        startOffset: log.localLogStartOffset,
        endOffset: log.logEndOffset,
        leaderEpoch: Math.max(log.epochs.latestEpoch, filed),
        maxProducerId: log.producers.all().reduce((max, { id }) => Math.max(max, id), facts?.maxProducerId ?? -1),
        hasOpenTransaction: log.lastStableOffset < log.logEndOffset,
        ids: facts?.ids ?? new Set(),
      });
    }
  } finally {
    await storage.close();
  }
  if (!disk.stat(`${directory.path}/${CLEAN_MARKER}`)) throw failed();
  for (const complaint of complaints) notes.push(complaint);
  return recovered;
}

// A group or a transactional id is found by its hash, so the coordinators' topics need the
// right number of partitions. One broker's share has only some of the directories, but the keys in them tell the
// number.

export const COORDINATOR_TOPICS: readonly string[] = ['__consumer_offsets', '__transaction_state', SHARE_STATE_TOPIC];

const USUAL_COUNT = 50;
const MAX_COUNTS_TRIED = 10_000;
const MAX_IDS_PER_PARTITION = 1000;

interface CoordinatorFacts {
  /** Some of the groups or transactional ids. */
  ids: Set<string>;
  maxProducerId: number;
}

/** Every kind of key is a type (2), and then the id after its length (2). A share group's goes on with its partition. */
function idIn(topic: string, key: Buffer): string {
  if (topic === SHARE_STATE_TOPIC) return keyTextOf(decode(ShareSnapshotKey, 0, new Reader(key, 2)));
  return key.toString('utf8', 4, 4 + key.readInt16BE(2));
}

async function readCoordinatorLog(topic: string, log: Log, notes: string[]): Promise<CoordinatorFacts> {
  const facts: CoordinatorFacts = { ids: new Set(), maxProducerId: -1 };
  try {
    await replayBatches(log, ({ bytes, header }) => {
      if (header.attributes & Attribute.control) return;
      for (const { key, value } of readRecords(bytes)) {
        if (key && facts.ids.size < MAX_IDS_PER_PARTITION) facts.ids.add(idIn(topic, key));
        if (value && topic === '__transaction_state') {
          facts.maxProducerId = Math.max(facts.maxProducerId, decodeValue(value).producerId);
        }
      }
    });
  } catch (error) {
    notes.push(`${log.dir} cannot be read to its end, so what it holds will be out of service: ${messageOf(error)}`);
  }
  return facts;
}

/** A count under which every id is found where it lies, or undefined if there is none. */
export function countThatFits(idsByPartition: ReadonlyMap<number, ReadonlySet<string>>): number | undefined {
  const least = [...idsByPartition.keys()].reduce((max, partition) => Math.max(max, partition + 1), 0);
  const isWhole = idsByPartition.size === least;
  const candidates = Array.from({ length: MAX_COUNTS_TRIED }, (_, more) => least + more);
  if (least < USUAL_COUNT) candidates.splice(isWhole ? 1 : 0, 0, USUAL_COUNT);
  return candidates.find((count) => {
    return [...idsByPartition].every(([partition, ids]) =>
      [...ids].every((id) => partitionIndexFor(id, count) === partition),
    );
  });
}
