// A batch holds one zstd frame or several. Java's frames do not state their plain size, so nothing here relies on it.
import { lazy } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { expectSoundStream, expectStreamable, isLongFrame } from './zstd-frames.ts';
import { nodeZstd, systemZstd, wasmZstd } from './zstd-libraries.ts';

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
