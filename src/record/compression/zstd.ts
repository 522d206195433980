// One zstd frame or several. Java's do not state their plain size, so nothing here relies on it.
import { lazy } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { expectStreamable } from './zstd-frames.ts';
import { nodeZstd } from './zstd-node.ts';
import { systemZstd } from './zstd-system.ts';
import { wasmZstd } from './zstd-wasm.ts';

const system = lazy(systemZstd);
const portable = lazy((): Format => nodeZstd() ?? wasmZstd());
const fastest = (): Format => system() ?? portable();

export const zstd: Format = {
  decompress(input, scratch, limitBytes, isStrict) {
    const library = isStrict && system()?.isLenient ? portable() : fastest();
    const plain = library.decompress(input, scratch, limitBytes);
    if (plain && isStrict) expectStreamable(input, plain.length);
    return plain;
  },
  compress: (plain, output, levels) => fastest().compress(plain, output, levels),
};
