import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { readFile } from '../../platform/disk/files.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { assert, codeOf } from '../../platform/errors.ts';
import { loadApartFromNode, type NativeLibrary } from '../../platform/ffi.ts';
import { lazy, loadPackage } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { expectSoundStream, expectStreamable, frameEnd, isLongFrame } from './zstd-frames.ts';

// Three libraries can provide zstd: the system's, Node's and a WebAssembly build. A call to the first or the last
// returns a size, or a negated error number.
const OUTPUT_TOO_SMALL = -70;
const GROWTH = 4;

const Parameter = { level: 100, statesContentSize: 200 } as const;

/** The result is no less than libzstd's own bound. */
function maxPackedBytes(plainBytes: number): number {
  return plainBytes + (plainBytes >>> 8) + 128;
}

function sizeFrom(result: number): number {
  if (result < 0) throw new Error(`zstd gave error ${-result}`);
  return result;
}

/** Tries with more and more room, and returns the plain size, or undefined if `limitBytes` is not enough. */
function inflateWithin(
  firstBytes: number,
  limitBytes: number,
  attempt: (roomBytes: number) => number,
): number | undefined {
  for (let roomBytes = firstBytes; ; roomBytes *= GROWTH) {
    const result = attempt(Math.min(roomBytes, limitBytes));
    if (result !== OUTPUT_TOO_SMALL) return sizeFrom(result);
    if (roomBytes >= limitBytes) return undefined;
  }
}

/** libzstd 1.4.0 is the first with `ZSTD_compress2`. */
const MIN_VERSION = 10_400;
/** Before 1.5.6, libzstd inflates some damaged blocks that stop Java's consumer, and no header shows the damage. */
const MIN_STRICT_VERSION = 10_506;
/** A compressor that a high level or a large batch has grown beyond this is not kept. */
const MAX_KEPT_CONTEXT_BYTES = 4 * 1024 * 1024;

type Inflater = Pick<Format, 'decompress'>;

interface SystemZstd extends Format {
  readonly isLenient: boolean;
  /** This inflates one whole frame. It is undefined if the library is lenient, or lacks the calls for blocks. */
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

/** Uses the calls that underlie Java's stream. They check each block's plain size, and need no buffer of their own. */
function blockInflater(library: NativeLibrary, context: () => unknown): Inflater | undefined {
  try {
    const begin = library.func('intptr_t ZSTD_decompressBegin(void *)');
    const wantedBytes = library.func('size_t ZSTD_nextSrcSizeToDecompress(void *)');
    const step = library.func('intptr_t ZSTD_decompressContinue(void *, void *, size_t, const void *, size_t)');
    return inflaterOf((frame, room, roomBytes) => {
      sizeFrom(begin(context()));
      let plainBytes = 0;
      for (let at = 0, size = wantedBytes(context()); size > 0; at += size, size = wantedBytes(context())) {
        if (at + size > frame.length) throw new Error('a frame is truncated');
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
function systemZstd(): SystemZstd | undefined {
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

interface ZlibWithZstd {
  zstdCompressSync(plain: Buffer, options: { params: Record<number, number> }): Buffer;
  zstdDecompressSync(frame: Buffer, options: { maxOutputLength: number }): Buffer;
}

/** Node has its own zstd from 22.15 on. */
function nodeZstd(): Format | undefined {
  const { zstdCompressSync, zstdDecompressSync } = loadPackage<Partial<ZlibWithZstd>>('node:zlib');
  if (!zstdCompressSync || !zstdDecompressSync) return undefined;
  return {
    decompress(input, scratch, limitBytes) {
      // Node stops after one frame and accepts a truncated frame, so it is given whole frames, one by one.
      for (let at = 0; at < input.length; ) {
        const end = frameEnd(input, at);
        if (end > input.length) throw new Error('a frame is truncated');
        try {
          const plain = zstdDecompressSync(input.subarray(at, end), { maxOutputLength: limitBytes - scratch.at + 1 });
          if (scratch.at + plain.length > limitBytes) return undefined;
          if (end - at === input.length) return plain;
          scratch.reserve(plain.length, limitBytes);
          scratch.append(plain);
        } catch (error) {
          if (codeOf(error) === 'ERR_BUFFER_TOO_LARGE') return undefined;
          throw error;
        }
        at = end;
      }
      return scratch.written();
    },

    compress(plain, output, levels) {
      const params = { [Parameter.level]: levels.zstd, [Parameter.statesContentSize]: 0 };
      output.append(zstdCompressSync(plain, { params }));
    },
  };
}

interface Emscripten {
  HEAPU8: Uint8Array;
  instantiateWasm(imports: object, receive: (instance: object) => object): object;
  init(): void;
  _malloc(sizeBytes: number): number;
  _free(pointer: number): void;
  _ZSTD_decompress(output: number, roomBytes: number, input: number, inputBytes: number): number;
  _ZSTD_compress(output: number, roomBytes: number, input: number, inputBytes: number, level: number): number;
}

declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object, imports: object) => object;
};

/** WebAssembly memory never shrinks, so an instance that has grown beyond this is dropped. */
const MAX_KEPT_HEAP_BYTES = 32 * 1024 * 1024;

/** The package starts only asynchronously, but the Emscripten module inside it takes a ready instance. */
function start(): Emscripten {
  // In a CommonJS build, `import.meta.url` is itself made with `require`, so that name must not be shadowed.
  const load = createRequire(import.meta.url);
  const dir = dirname(load.resolve('@bokuweb/zstd-wasm'));
  const binary = readFile(nodeDisk, join(dir, 'zstd.wasm'));
  assert(binary, '@bokuweb/zstd-wasm holds zstd.wasm');
  const script = join(dir, 'zstd.js');
  delete load.cache[script];
  const wasm: Emscripten = load(script).Module;
  delete load.cache[script];
  wasm.instantiateWasm = (imports, receive) =>
    receive(new WebAssembly.Instance(new WebAssembly.Module(binary), imports));
  wasm.init();
  return wasm;
}

/** The WebAssembly build runs anywhere. The frames that it writes state their plain size. */
export function wasmZstd(): Format {
  let kept: Emscripten | undefined;

  /** Lends memory that holds the input and then `roomBytes` for the output. */
  function call(
    input: Buffer,
    roomBytes: number,
    run: (wasm: Emscripten, outputAt: number, inputAt: number) => number,
    take: (output: Buffer) => void,
  ): number {
    const wasm = kept ?? start();
    kept = undefined;
    const inputAt = wasm._malloc(input.length + roomBytes);
    if (inputAt === 0) throw new Error('zstd is out of memory');
    wasm.HEAPU8.set(input, inputAt);
    const outputAt = inputAt + input.length;
    const result = run(wasm, outputAt, inputAt);
    if (result > 0) take(Buffer.from(wasm.HEAPU8.buffer, outputAt, result));
    wasm._free(inputAt);
    if (wasm.HEAPU8.length <= MAX_KEPT_HEAP_BYTES) kept = wasm;
    return result;
  }

  return {
    decompress(input, scratch, limitBytes) {
      const plainBytes = inflateWithin(scratch.roomBytes, limitBytes, (roomBytes) =>
        call(
          input,
          roomBytes,
          (wasm, outputAt, inputAt) => wasm._ZSTD_decompress(outputAt, roomBytes, inputAt, input.length),
          (plain) => scratch.append(plain),
        ),
      );
      return plainBytes === undefined ? undefined : scratch.written();
    },

    compress(plain, output, levels) {
      const roomBytes = maxPackedBytes(plain.length);
      const result = call(
        plain,
        roomBytes,
        (wasm, outputAt, inputAt) => wasm._ZSTD_compress(outputAt, roomBytes, inputAt, plain.length, levels.zstd),
        (packed) => output.append(packed),
      );
      sizeFrom(result);
    },
  };
}

// A batch holds one zstd frame or several. Java's frames do not state their plain size, so nothing here relies on it.

const system = lazy(systemZstd);
const node = lazy(nodeZstd);
const wasm = lazy(wasmZstd);
const portable = (): Format => node() ?? wasm();
const fastest = (): Format => system() ?? portable();
const strict = (): Format => (system()?.isLenient ? portable() : fastest());
/** These decoders check each block's size themselves, which saves walking its sequences. */
const strictByBlocks = () => system()?.byBlocks ?? node();

export const zstd: Format = {
  decompress(input, scratch, limitBytes, isStrict) {
    if (isStrict) {
      const stream = isLongFrame(input) ? strictByBlocks() : undefined;
      const plain = (stream ?? strict()).decompress(input, scratch, limitBytes);
      if (plain) (stream ? expectSoundStream : expectStreamable)(input, plain.length);
      return plain;
    }
    try {
      return fastest().decompress(input, scratch, limitBytes);
    } catch {
      // An old libzstd rejects a few sound frames that were accepted earlier, and Node's zstd keeps no more than the
      // window.
      scratch.at = 0;
      return wasm().decompress(input, scratch, limitBytes);
    }
  },
  compress: (plain, output, levels) => fastest().compress(plain, output, levels),
};
