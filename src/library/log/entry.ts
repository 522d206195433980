// The storage engine loads on first use, so that a program which only starts brokers does not pay for it.
import type { Log, LogSettings, OpenLogOptions, ReadSegmentOptions, SegmentRecord } from './types.ts';

/** Opens the log in a directory, or makes it. The configs replace those that it was last opened with. */
export async function openLog(directory: string, config: LogSettings = {}, options: OpenLogOptions = {}): Promise<Log> {
  const { open } = await import('./open.ts');
  return open(directory, config, options);
}

/** The records in a `.log` file of Klamm's or Kafka's, of any format and compression. It only reads. */
export async function* readSegment(
  path: string,
  options: ReadSegmentOptions = {},
): AsyncIterableIterator<SegmentRecord> {
  const { readBatches } = await import('./segment.ts');
  for await (const records of readBatches(path, options)) for (const record of records) yield record;
}
