import type { Sink } from '../sink.ts';

/** One codec, in the framing that Kafka gives it. */
export interface Format {
  /**
   * Returns the plain bytes, which may lie in `scratch`, or undefined as soon as they are known to exceed
   * `limitBytes`. Throws if the input is not in this format.
   */
  decompress(input: Buffer, scratch: Sink, limitBytes: number): Buffer | undefined;
  /** Appends to `output`. */
  compress(plain: Buffer, output: Sink, levels: CompressionLevels): void;
}

export interface CompressionLevels {
  readonly gzip: number;
  readonly lz4: number;
  readonly zstd: number;
}

export const DEFAULT_LEVELS: CompressionLevels = { gzip: -1, lz4: 9, zstd: 3 };
