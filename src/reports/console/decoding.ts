// Decodes a page's keys and values by a schema registry, on the node that serves the page.

import { KlammError } from '../../platform/errors.ts';
import type { SchemaRegistry } from '../../schemas/registry.ts';
import type { NodeSource } from '../source/source.ts';
import { isFramed, type Payload, type RecordLine } from './jobs.ts';
import { payloadLimitsOf, type RecordsReport } from './records.ts';

/** A registry that has failed is left alone for this long, or each partition of a search would wait for it. */
const RETRY_AFTER_MS = 10_000;
/** Decoding a byte takes about as long as looking at this much of a segment. */
const SEGMENTS_PER_BYTE = 1 / 256;

const failures = new WeakMap<SchemaRegistry, { readonly message: string; readonly untilMs: number }>();

export async function decodeRecords<Report extends Pick<RecordsReport, 'records'>>(
  source: Pick<NodeSource, 'nowMs' | 'pause'>,
  registry: SchemaRegistry,
  report: Report,
  isOpened: boolean,
): Promise<Report> {
  const { maxPayloadBytes } = payloadLimitsOf(isOpened, true);
  const known = failures.get(registry);
  let failure = known && known.untilMs > source.nowMs() ? known.message : undefined;

  async function decodedOf(bytes: Buffer, sizeBytes: number): Promise<Payload['decoded']> {
    if (bytes.length < sizeBytes)
      return { problem: `It is too large to decode${isOpened ? '' : ' until it is opened'}.` };
    try {
      const decoded = failure === undefined ? await registry.decode(bytes) : undefined;
      await source.pause(bytes.length * SEGMENTS_PER_BYTE);
      if (decoded?.json !== undefined) {
        const { schemaId, type, json } = decoded;
        return { schemaId, type, json: json.slice(0, maxPayloadBytes), isCut: json.length > maxPayloadBytes };
      }
      if (decoded) return { problem: `It is not decoded, since ${decoded.problem}.` };
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      failure = error.message;
      failures.set(registry, { message: failure, untilMs: source.nowMs() + RETRY_AFTER_MS });
    }
    return failure === undefined ? undefined : { problem: failure };
  }

  async function decode(payload: Payload | null): Promise<Payload | null> {
    if (!payload) return null;
    const bytes = Buffer.from(payload.base64, 'base64');
    const decoded = isFramed(bytes) ? await decodedOf(bytes, payload.sizeBytes) : undefined;
    return { base64: bytes.toString('base64', 0, maxPayloadBytes), sizeBytes: payload.sizeBytes, decoded };
  }

  const records: RecordLine[] = [];
  for (const record of report.records) {
    const isData = record.kind === 'record' || record.kind === 'aborted' || record.kind === 'unstable';
    records.push(isData ? { ...record, key: await decode(record.key), value: await decode(record.value) } : record);
  }
  return { ...report, records };
}
