import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { readFile } from '../../platform/disk/files.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { assert } from '../../platform/errors.ts';
import type { Format } from './format.ts';
import { inflateWithin, maxPackedBytes, sizeFrom } from './zstd-calls.ts';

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
  const require = createRequire(import.meta.url);
  const dir = dirname(require.resolve('@bokuweb/zstd-wasm'));
  const binary = readFile(nodeDisk, join(dir, 'zstd.wasm'));
  assert(binary, '@bokuweb/zstd-wasm holds zstd.wasm');
  const script = join(dir, 'zstd.js');
  delete require.cache[script];
  const wasm: Emscripten = require(script).Module;
  delete require.cache[script];
  wasm.instantiateWasm = (imports, receive) =>
    receive(new WebAssembly.Instance(new WebAssembly.Module(binary), imports));
  wasm.init();
  return wasm;
}

/** Runs anywhere. The frames that it writes state their plain size. */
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
