// One zstd frame or several. Java's do not state their plain size, so nothing here relies on it.
import { lazy } from '../../platform/lazy.ts';
import type { Format } from './format.ts';
import { nodeZstd } from './zstd-node.ts';
import { systemZstd } from './zstd-system.ts';
import { wasmZstd } from './zstd-wasm.ts';

const fastest = lazy((): Format => systemZstd() ?? nodeZstd() ?? wasmZstd());

export const zstd: Format = {
  decompress: (input, scratch, limitBytes) => fastest().decompress(input, scratch, limitBytes),
  compress: (plain, output, levels) => fastest().compress(plain, output, levels),
};
