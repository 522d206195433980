// The storage engine loads on first use, so that a program which only starts brokers does not pay for it.
import { checkOpening } from './options.ts';
import type { Log, LogSettings, OpenLogOptions, ReadOnlyLog, ReadSegmentOptions, SegmentRecord } from './types.ts';

/** Reads the log in a directory, which another process may be writing. It takes no lock and writes nothing. */
export function openLog(
  directory: string,
  config: Record<string, never>,
  options: { readOnly: true },
): Promise<ReadOnlyLog>;
/** Opens the log in a directory, or makes it. The configs replace those that it was last opened with. */
export function openLog(directory: string, config?: LogSettings, options?: OpenLogOptions): Promise<Log>;
export async function openLog(directory: string, config: LogSettings = {}, options: object = {}): Promise<ReadOnlyLog> {
  const { path, onLog, isReadOnly } = checkOpening(directory, config, options);
  if (isReadOnly) return (await import('./read-only-log.ts')).openReadOnly(path);
  return (await import('./open.ts')).open(path, config, { onLog });
}

/** The records in a `.log` file of Klamm's or Kafka's, of any format and compression. It only reads. */
export async function* readSegment(
  path: string,
  options: ReadSegmentOptions = {},
): AsyncIterableIterator<SegmentRecord> {
  const { readBatches } = await import('./segment.ts');
  for await (const records of readBatches(path, options)) for (const record of records) yield record;
}
