import { KlammError, messageOf } from '../../platform/errors.ts';
import { lazy } from '../../platform/lazy.ts';
import { Attribute, CODECS, type Codec } from '../header.ts';
import { Sink } from '../sink.ts';
import type { CompressionLevels, Format } from './format.ts';
import { gzip } from './gzip.ts';
import { lz4 } from './lz4.ts';
import { snappy } from './snappy.ts';
import { zstd } from './zstd-libraries.ts';

/** The most that the records of one batch may inflate to. */
export const MAX_INFLATED_BYTES = 128 * 1024 * 1024;
/** Larger output gets a buffer of its own, which is not kept. */
const SCRATCH_BYTES = 2 * 1024 * 1024;

const FORMATS: Record<Exclude<Codec, 'none'>, Format> = { gzip, snappy, lz4, zstd };
const scratch = lazy(() => Buffer.allocUnsafeSlow(SCRATCH_BYTES));

export function codecOf(attributes: number): Codec {
  const codec = CODECS[attributes & Attribute.codec];
  if (codec) return codec;
  throw new KlammError('KLAMM_BAD_COMPRESSION', `there is no codec number ${attributes & Attribute.codec}`);
}

/** Returns undefined beyond `limitBytes`. The result is valid only until the next call on this thread. */
export function decompress(
  codec: Exclude<Codec, 'none'>,
  input: Buffer,
  limitBytes: number,
  isStrict = false,
): Buffer | undefined {
  try {
    return FORMATS[codec].decompress(input, new Sink(scratch()), limitBytes, isStrict);
  } catch (cause) {
    const message = `the records do not decompress as ${codec}: ${messageOf(cause)}`;
    throw new KlammError('KLAMM_BAD_COMPRESSION', message, { cause });
  }
}

export function compress(codec: Codec, plain: Buffer, output: Sink, levels: CompressionLevels): void {
  if (codec === 'none') output.append(plain);
  else FORMATS[codec].compress(plain, output, levels);
}
