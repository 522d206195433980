import type { Sink } from '../sink.ts';

/** One codec, in the framing that Kafka gives it. */
export interface Format {
  /**
   * Returns the plain bytes, which may lie in `scratch`, or undefined as soon as they are known to exceed `limitBytes`.
   * Throws if the input is not in this format. With `isStrict`, it also throws on what Java's consumer cannot read.
   * Strictness is for a producer's batch, since a batch that is already stored must be read if at all possible.
   */
  decompress(input: Buffer, scratch: Sink, limitBytes: number, isStrict?: boolean): Buffer | undefined;
  compress(plain: Buffer, output: Sink, levels: CompressionLevels): void;
}

/** This limits a new batch's gzip members or Snappy headers, since Java's readers recurse through them. */
export const MAX_STREAMS = 1000;

export interface CompressionLevels {
  readonly gzip: number;
  readonly lz4: number;
  readonly zstd: number;
}

export const DEFAULT_LEVELS: CompressionLevels = { gzip: -1, lz4: 9, zstd: 3 };
