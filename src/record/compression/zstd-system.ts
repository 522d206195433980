import { loadApartFromNode, type NativeLibrary } from '../../platform/ffi.ts';
import { lazy } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { inflateWithin, maxPackedBytes, Parameter, sizeFrom } from './zstd-calls.ts';

/** 1.4.0, the first with `ZSTD_compress2`. */
const MIN_VERSION = 10_400;
/** 1.5.6. Earlier ones inflate some damaged blocks at which Java's consumer stops, and no header shows the damage. */
const MIN_STRICT_VERSION = 10_506;
/** A compressor that a high level or a large batch has grown beyond this is not kept. */
const MAX_KEPT_CONTEXT_BYTES = 4 * 1024 * 1024;

type Inflater = Pick<Format, 'decompress'>;

interface SystemZstd extends Format {
  readonly isLenient: boolean;
  /** For one whole frame. Undefined if the library is lenient, or was built without these calls. */
  readonly byBlocks: Inflater | undefined;
}

function inflaterOf(attempt: (input: Buffer, room: Buffer, roomBytes: number) => number): Inflater {
  return {
    decompress(input, scratch, limitBytes) {
      const plainBytes = inflateWithin(scratch.roomBytes, limitBytes, (roomBytes) => {
        scratch.reserve(roomBytes, limitBytes);
        return attempt(input, scratch.bytes, roomBytes);
      });
      return plainBytes === undefined ? undefined : scratch.bytes.subarray(0, plainBytes);
    },
  };
}

/** The calls that lie under Java's stream. They check each block's plain size, and need no buffer of their own. */
function blockInflater(library: NativeLibrary, context: () => unknown): Inflater | undefined {
  try {
    const begin = library.func('intptr_t ZSTD_decompressBegin(void *)');
    const wantedBytes = library.func('size_t ZSTD_nextSrcSizeToDecompress(void *)');
    const step = library.func('intptr_t ZSTD_decompressContinue(void *, void *, size_t, const void *, size_t)');
    return inflaterOf((frame, room, roomBytes) => {
      sizeFrom(begin(context()));
      let plainBytes = 0;
      for (let at = 0, size = wantedBytes(context()); size > 0; at += size, size = wantedBytes(context())) {
        if (at + size > frame.length) throw new Error('a frame is cut short');
        const result = step(context(), room.subarray(plainBytes), roomBytes - plainBytes, frame.subarray(at), size);
        if (result < 0) return result;
        plainBytes += result;
      }
      return plainBytes;
    });
  } catch {
    return undefined;
  }
}

/** The system's libzstd, with one context for each direction. */
export function systemZstd(): SystemZstd | undefined {
  const library = loadApartFromNode('libzstd.so.1', 'libzstd.1.dylib');
  const version: number = library?.func('uint32_t ZSTD_versionNumber()')() ?? 0;
  if (!library || version < MIN_VERSION) return undefined;
  const decompress = library.func('intptr_t ZSTD_decompressDCtx(void *, void *, size_t, const void *, size_t)');
  const compress = library.func('intptr_t ZSTD_compress2(void *, void *, size_t, const void *, size_t)');
  const setParameter = library.func('intptr_t ZSTD_CCtx_setParameter(void *, int, int)');
  const createCompressor = library.func('void *ZSTD_createCCtx()');
  const freeCompressor = library.func('size_t ZSTD_freeCCtx(void *)');
  const sizeOfCompressor = library.func('size_t ZSTD_sizeof_CCtx(void *)');
  const decompressor = lazy((): unknown => library.func('void *ZSTD_createDCtx()')());
  let compressor: unknown;
  const isLenient = version < MIN_STRICT_VERSION;
  return {
    isLenient,
    byBlocks: isLenient ? undefined : blockInflater(library, decompressor),
    ...inflaterOf((input, room, roomBytes) => decompress(decompressor(), room, roomBytes, input, input.length)),

    compress(plain, output, levels) {
      compressor ??= createCompressor();
      sizeFrom(setParameter(compressor, Parameter.level, levels.zstd));
      sizeFrom(setParameter(compressor, Parameter.statesContentSize, 0));
      output.reserve(maxPackedBytes(plain.length));
      const room = output.bytes.subarray(output.at);
      output.at += sizeFrom(compress(compressor, room, room.length, plain, plain.length));
      if (sizeOfCompressor(compressor) > MAX_KEPT_CONTEXT_BYTES) {
        freeCompressor(compressor);
        compressor = undefined;
      }
    },
  };
}
