// The part of a purge or a compaction of remote segments that handles their bytes. Segments are read chunk by chunk, and
// only what is to go up is written to the disk, to a file that both Klamm and Kafka remove at their start. A map of keys
// lives here from `openMap` to `closeMap`, across the calls of one pass.

import type { File } from '../../../platform/disk/disk.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { runToEnd } from '../../../platform/threads/jobs.ts';
import { AbortedFilter } from '../../../record/aborted-filter.ts';
import { Attribute, type BatchHeader, readHeader } from '../../../record/header.ts';
import { BatchFilter, type CleaningRules, loadAborted, Transactions } from '../../cleaner/batch-filter.ts';
import { MAX_SEGMENT_BYTES } from '../../cleaner/cleaned-segment.ts';
import { OffsetMap } from '../../cleaner/offset-map.ts';
import { type KeyedPurge, PurgeFilter, type PurgeRule, type PurgeTally } from '../../cleaner/purge-filter.ts';
import { bufferBytesFor, MAX_PIECES, type PurgeInput, Slicer } from '../../cleaner/purge-job.ts';
import { Pace, SegmentReader } from '../../cleaner/segment-reader.ts';
import { scratchPathOf } from '../../format/file-names.ts';
import { type AbortedTransaction, encodeAborted } from '../../format/index-format.ts';
import type { AgeFacts, Manifest, PartName } from '../catalog.ts';
import { keySummaryKind, type SegmentName, segmentName } from '../keys.ts';
import { decodeMap, type SegmentMap } from '../segment-map.ts';
import { RecordSurvey, readKeySummary } from './record-survey.ts';
import { SegmentOutliner } from './segment-outline.ts';
import { batchesIn, type SegmentFacts, type SurveyOrder, type Transfer } from './transfer.ts';

interface Source {
  readonly prefix: string;
  readonly segment: Manifest;
}

interface MapOrder {
  readonly mapId: string;
  /** It is in hex. Key summaries with another are of no use. */
  readonly hashKey: string;
  readonly bufferBytes: number;
  readonly loadFactor: number;
}

export interface Mapped {
  /** The first offset that did not fit, if the map has filled. */
  readonly fullAtOffset: number | undefined;
  /** The offset that was put last, or -1. */
  readonly lastOffset: number;
}

export interface PurgeOrder {
  readonly rule: PurgeRule;
  /** See `KeyedPurge`. */
  readonly keyed?: { readonly mapId: string; readonly mappedEndOffset: number } | undefined;
  readonly sliceMs?: number | undefined;
}

export interface CleanOrder extends CleaningRules {
  readonly mapId: string;
  /** These producers may have a transaction's batches in earlier segments, so their first markers stay. */
  readonly earlierProducerIds: readonly number[];
}

export interface RewriteOrder {
  readonly prefix: string;
  /** Each begins where the one before it ends. */
  readonly segments: readonly Manifest[];
  readonly filter: PurgeOrder | CleanOrder;
  /** The segments are replaced even if no record goes. */
  readonly isForced: boolean;
  readonly dir: string;
  readonly indexIntervalBytes: number;
  readonly survey: SurveyOrder;
  /** These go into the new names. */
  readonly leaderEpoch: number;
  readonly generation: number;
}

interface Rewritten {
  /** These are in the store, but for their manifests. There are none if nothing has changed. */
  readonly pieces: (SegmentName & SegmentFacts)[];
  readonly tally: PurgeTally | undefined;
}

interface Scanned {
  readonly tally: PurgeTally;
  /** This is undefined if the scan has stopped at a record that goes. */
  readonly ages: AgeFacts | undefined;
}

export type RewriteCalls = {
  openMap(order: MapOrder): Promise<void>;
  closeMap(mapId: string): Promise<void>;
  /** Maps a segment's committed keys from an offset on. */
  mapKeys(order: Source & { mapId: string; fromOffset: number }, signal: AbortSignal): Promise<Mapped>;
  /** Maps the keys whose earlier records must go with those that the rule removes. */
  mapPurgedKeys(order: Source & { mapId: string; rule: PurgeRule }, signal: AbortSignal): Promise<Mapped>;
  /** Does the same for local segments, and maps erased keys too. */
  mapLocalPurgedKeys(order: { mapId: string; input: PurgeInput }, signal: AbortSignal): Promise<Mapped>;
  /** Whether the map supersedes a record of the segment, from an offset on. */
  hasSuperseded(order: Source & { mapId: string; fromOffset: number }, signal: AbortSignal): Promise<boolean>;
  /** Counts what a purge would remove. */
  scan(order: Source & PurgeOrder & { stopsAtChange: boolean }, signal: AbortSignal): Promise<Scanned>;
  rewrite(order: RewriteOrder, signal: AbortSignal): Promise<Rewritten>;
};

interface OpenMap {
  readonly map: OffsetMap;
  readonly hashKey: string;
  isSealed: boolean;
}

export function rewriteCalls(transfer: Transfer): RewriteCalls {
  const maps = new Map<string, OpenMap>();

  function opened(mapId: string): OpenMap {
    const open = maps.get(mapId);
    if (open) return open;
    throw new KlammError('KLAMM_WORKER_DIED', "The store's thread was replaced during a pass, which begins again.");
  }

  /** Two leaders' segments can overlap, so a map may lack records of its range. */
  function sealed(mapId: string): OffsetMap {
    const open = opened(mapId);
    if (!open.isSealed) open.map.seal({ isSparse: true });
    open.isSealed = true;
    return open.map;
  }

  function purgeFilterOf({ rule, keyed }: PurgeOrder): PurgeFilter {
    return new PurgeFilter(rule, keyed && { ...keyed, map: sealed(keyed.mapId), lastStableOffset: Infinity });
  }

  return {
    async openMap({ mapId, hashKey, bufferBytes, loadFactor }) {
      const map = new OffsetMap(Buffer.from(hashKey, 'hex'), bufferBytes, loadFactor);
      maps.set(mapId, { map, hashKey, isSealed: false });
    },
    async closeMap(mapId) {
      maps.get(mapId)?.map.release();
      maps.delete(mapId);
    },
    async mapKeys({ mapId, fromOffset, ...source }, signal) {
      const open = opened(mapId);
      const { map } = open;
      const fits = (digest: Int32Array, offset: number): boolean =>
        offset < fromOffset || offset <= map.lastOffset || map.putDigest(digest, offset);
      const fullAtOffset = await findKey(transfer, source, open, (digest, offset) => !fits(digest, offset), signal);
      return { fullAtOffset, lastOffset: map.lastOffset };
    },
    async hasSuperseded({ mapId, fromOffset, ...source }, signal) {
      const map = sealed(mapId);
      const isSought = (digest: Int32Array, offset: number): boolean =>
        offset >= fromOffset && map.supersedesDigest(digest, offset);
      return (await findKey(transfer, source, opened(mapId), isSought, signal)) !== undefined;
    },
    async mapPurgedKeys({ mapId, rule, ...source }, signal) {
      const { map } = opened(mapId);
      const { chunks, aborted } = await mapOf(transfer, source, signal);
      const note = keyNoter(rule, { map, mappedEndOffset: Infinity, lastStableOffset: Infinity }, aborted);
      for await (const chunk of transfer.download(keyOf(source), chunks, signal)) {
        for (const [batch, header] of batchesIn(chunk)) {
          const fullAtOffset = note(batch, header);
          if (fullAtOffset !== undefined) return { fullAtOffset, lastOffset: map.lastOffset };
        }
      }
      return { fullAtOffset: undefined, lastOffset: map.lastOffset };
    },
    mapLocalPurgedKeys: ({ mapId, input }, signal) => mapLocal(transfer, opened(mapId).map, input, signal),
    async scan({ prefix, segment, stopsAtChange, ...order }, signal) {
      const { chunks, aborted } = await mapOf(transfer, { prefix, segment }, signal);
      const [filter, survey] = [purgeFilterOf(order), new RecordSurvey(aborted)];
      for await (const chunk of transfer.download(prefix + segment.name, chunks, signal)) {
        for (const [batch, header] of batchesIn(chunk)) {
          if (filter.filter(batch, header) !== batch && stopsAtChange)
            return { tally: filter.takeTally(), ages: undefined };
          if (segment.oldestMs === undefined) survey.add(batch, header);
        }
      }
      return { tally: filter.takeTally(), ages: segment.oldestMs === undefined ? survey.ages : {} };
    },
    async rewrite(order, signal) {
      const { prefix, segments, filter: wanted } = order;
      const segmentMaps: SegmentMap[] = [];
      for (const segment of segments) segmentMaps.push(await mapOf(transfer, { prefix, segment }, signal));
      const byMarker = new Map(segmentMaps.flatMap(({ aborted }) => aborted.map((each) => [each.markerOffset, each])));
      const aborted = [...byMarker.values()].sort((a, b) => a.markerOffset - b.markerOffset);
      if ('rule' in wanted) {
        const [filter, slicer] = [purgeFilterOf(wanted), new Slicer({ ...wanted, isDryRun: false })];
        const pieces = await rewrite(transfer, order, { segmentMaps, aborted, filter, slicer }, signal);
        return { pieces, tally: filter.takeTally() };
      }
      const earlier = new Set(wanted.earlierProducerIds);
      const transactions = new Transactions(aborted, (producerId) => earlier.delete(producerId));
      const filter = new BatchFilter({ ...wanted, map: sealed(wanted.mapId), transactions });
      return { pieces: await rewrite(transfer, order, { segmentMaps, aborted, filter }, signal), tally: undefined };
    },
  };
}

const keyOf = ({ prefix, segment }: Source): string => prefix + segment.name;

function partOf(transfer: Transfer, source: Source, part: PartName, signal: AbortSignal): Promise<Buffer> {
  return transfer.getPart({ ...source.segment.parts[part], key: `${keyOf(source)}.indexes` }, signal);
}

async function mapOf(transfer: Transfer, source: Source, signal: AbortSignal): Promise<SegmentMap> {
  return decodeMap(await partOf(transfer, source, 'map', signal));
}

/**
 * Gives the offset of the first committed record whose key's hash is sought. The records are downloaded only if there is
 * no sound key summary, and `isSought` may then meet some of them twice.
 */
async function findKey(
  transfer: Transfer,
  source: Source,
  { map, hashKey }: OpenMap,
  isSought: (digest: Int32Array, offset: number) => boolean,
  signal: AbortSignal,
): Promise<number | undefined> {
  const { keys, baseOffset } = source.segment;
  let found: number | undefined;
  const visit = (digest: Int32Array, offset: number): void => {
    if (found === undefined && isSought(digest, offset)) found = offset;
  };
  if (keys?.hashKey === hashKey) {
    try {
      for (const [index, part] of keys.parts.entries()) {
        if (found !== undefined) break;
        const entries = await transfer.getPart({ ...part, key: keyOf(source) + keySummaryKind(index) }, signal);
        readKeySummary(entries, baseOffset, visit);
      }
      return found;
    } catch (error) {
      if (codeOf(error) !== 'KLAMM_REMOTE_DAMAGED') throw error;
    }
  }
  const { chunks, aborted } = await mapOf(transfer, source, signal);
  const survey = new RecordSurvey(aborted, ({ bytes, keyAt, keyBytes }, offset) =>
    visit(map.digestOf(bytes, keyAt, keyBytes), offset),
  );
  for await (const chunk of transfer.download(keyOf(source), chunks, signal)) {
    for (const [batch, header] of batchesIn(chunk)) survey.add(batch, header);
    if (found !== undefined) break;
  }
  return found;
}

/** The function gives the first offset that did not fit. It passes over what an overlapping segment has had. */
function keyNoter(
  rule: PurgeRule,
  keyed: KeyedPurge,
  aborted: readonly AbortedTransaction[],
): (batch: Buffer, header: BatchHeader) => number | undefined {
  const [filter, abortedFilter] = [new PurgeFilter(rule, keyed), new AbortedFilter(aborted)];
  return (batch, header) =>
    abortedFilter.transactionOf(header) || header.baseOffset <= keyed.map.lastOffset
      ? undefined
      : filter.noteKeys(batch, header);
}

async function mapLocal(transfer: Transfer, map: OffsetMap, input: PurgeInput, signal: AbortSignal): Promise<Mapped> {
  const { disk, clock } = transfer.machine;
  const { dir, rule, segments, keyed } = input;
  // An erasure of a key takes its records whether they are committed or not.
  const decided = {
    mappedEndOffset: keyed?.highWatermark ?? Infinity,
    lastStableOffset: keyed?.lastStableOffset ?? Infinity,
  };
  const aborted = runToEnd(loadAborted(disk, dir, keyed?.all ?? segments, Infinity));
  const note = keyNoter(rule, { map, ...decided, notesErasedKeys: true }, aborted);
  const window = Buffer.allocUnsafeSlow(bufferBytesFor(segments));
  const reader = new SegmentReader(disk, dir, window, new Pace(clock, Infinity));
  let fullAtOffset: number | undefined;
  const visit = (batch: Buffer, header: BatchHeader): boolean => {
    fullAtOffset = note(batch, header);
    return fullAtOffset === undefined;
  };
  for (const segment of segments) {
    if (fullAtOffset === undefined) for (const _ of reader.read(segment, visit)) await transfer.pause(signal);
  }
  return { fullAtOffset, lastOffset: map.lastOffset };
}

interface Rewriting {
  readonly segmentMaps: readonly SegmentMap[];
  readonly aborted: readonly AbortedTransaction[];
  readonly filter: { filter(batch: Buffer, header: BatchHeader): Buffer | undefined };
  readonly slicer?: Slicer;
}

async function rewrite(
  transfer: Transfer,
  order: RewriteOrder,
  { segmentMaps, aborted, filter, slicer }: Rewriting,
  signal: AbortSignal,
): Promise<Rewritten['pieces']> {
  const { disk, random } = transfer.machine;
  const { prefix, segments } = order;
  const [first, last] = [segments[0] as Manifest, segments.at(-1) as Manifest];
  const pieces: Rewritten['pieces'] = [];
  const path = scratchPathOf(order.dir, random);
  const file = disk.open(path, 'replace');
  try {
    let piece = new Piece(file, first.baseOffset, order.indexIntervalBytes);
    const finishPiece = async (endOffset: number, snapshot: Buffer): Promise<void> => {
      const { baseOffset } = piece;
      const name = segmentName({ baseOffset, endOffset }, order.leaderEpoch, order.generation, random);
      const outgoing = { key: prefix + name, baseOffset, file, snapshot, survey: order.survey };
      const facts = await transfer.putSegment({ ...outgoing, ...piece.finish(endOffset, aborted) }, signal);
      pieces.push({ name, baseOffset, endOffset, ...facts });
    };
    let isChanged = order.isForced || segments.length > 1;
    for (const [index, { name }] of segments.entries()) {
      for await (const chunk of transfer.download(prefix + name, segmentMaps[index]?.chunks ?? [], signal)) {
        for (const [batch, header, stored] of batchesIn(chunk)) {
          if (slicer?.splitsBefore(header) && pieces.length + 1 < MAX_PIECES) {
            // The producers' state is known only at the end of the whole.
            await finishPiece(header.baseOffset, Buffer.alloc(0));
            piece = new Piece(file, header.baseOffset, order.indexIntervalBytes);
          }
          const kept = filter.filter(batch, header);
          isChanged ||= kept !== batch;
          if (kept) piece.add(kept === batch ? stored : kept);
        }
      }
    }
    if (!isChanged && pieces.length === 0) return [];
    await finishPiece(last.endOffset, await partOf(transfer, { prefix, segment: last }, '.snapshot', signal));
    return pieces;
  } finally {
    file.close();
    disk.remove(path);
  }
}

/** One new segment, which takes the scratch file from its start. */
class Piece {
  readonly baseOffset: number;
  readonly #outliner: SegmentOutliner;
  readonly #markerOffsets = new Set<number>();

  constructor(file: File, baseOffset: number, indexIntervalBytes: number) {
    this.baseOffset = baseOffset;
    this.#outliner = new SegmentOutliner(baseOffset, indexIntervalBytes, (bytes, at) => file.write([bytes], at));
  }

  add(batch: Buffer): void {
    if (this.#outliner.sizeBytes + batch.length > MAX_SEGMENT_BYTES) {
      const fault = `The remote segment at offset ${this.baseOffset} would outgrow 2 GiB, since its rebuilt batches are larger.`;
      throw new KlammError('KLAMM_SEGMENT_TOO_LARGE', `${fault} Pass over it with \`klamm delete-records\`.`);
    }
    const header = readHeader(batch, 0);
    if (header.attributes & Attribute.control && header.recordCount > 0) this.#markerOffsets.add(header.lastOffset);
    this.#outliner.add(batch, header);
  }

  /** An entry whose marker has gone would have consumers drop the producer's later records. */
  finish(endOffset: number, all: readonly AbortedTransaction[]) {
    const aborted = all.filter(
      ({ firstOffset, markerOffset }) =>
        this.#markerOffsets.has(markerOffset) || (markerOffset >= endOffset && firstOffset < endOffset),
    );
    const txnIndex = encodeAborted(aborted.filter(({ markerOffset }) => markerOffset < endOffset));
    return { outline: this.#outliner.finish(), aborted, txnIndex };
  }
}
