import { formatBytes } from '../../config/units.ts';
import { uploadLag } from '../../storage/policy/tiering.ts';
import { bytesOf, type PartitionView } from '../view.ts';
import { counted } from '../words.ts';

export interface RemoteReport {
  /** In the store. The newest of them may be local too. */
  readonly sizeBytes: number;
  readonly segmentCount: number;
  /** A read below this goes to the store. */
  readonly localStartOffset: number;
  /** The closed segments that are ready to go up, and have not. */
  readonly uploadLagSegments: number;
  readonly uploadLagBytes: number;
  readonly problem: string | null;
  readonly why: string;
}

/** Null for a log that is not tiered. */
export function reportRemote({ log, config }: PartitionView, nowMs: number): RemoteReport | null {
  if (!config.tiering) return null;
  const { segments = [], problem } = log.remote ?? {};
  const lag = uploadLag(log, config, nowMs);
  const backlog =
    lag.segments > 0
      ? `Waiting for upload: ${counted(lag.segments, 'segment')} of ${formatBytes(lag.sizeBytes)}.`
      : 'Uploads are up to date.';
  const sentences = [
    `The store holds ${formatBytes(bytesOf(segments))} in ${counted(segments.length, 'segment')}, and the local log starts at offset ${log.logStartOffset}.`,
    config.tiering.copies ? backlog : 'remote.log.copy.disable stops further uploads.',
    ...(problem === undefined ? [] : [`The store is failing, so local segments stay: ${problem}`]),
  ];
  return {
    sizeBytes: bytesOf(segments),
    segmentCount: segments.length,
    localStartOffset: log.logStartOffset,
    uploadLagSegments: lag.segments,
    uploadLagBytes: lag.sizeBytes,
    problem: problem ?? null,
    why: sentences.join(' '),
  };
}
