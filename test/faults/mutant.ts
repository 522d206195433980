import { cpSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { temporaryDir } from '../support/leftovers.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
/** In src/replication/leader-state.ts. */
const [RIGHT, WRONG] = ['isCommitted = endOffset <= log.highWatermark', 'isCommitted = endOffset <= this.#ownOffset'];

/** A copy of the built program, whose leaders acknowledge what only they have. Gives the path of its `klamm.js`. */
export function buildMutant(): string {
  const dir = temporaryDir();
  for (const name of ['bin', 'dist', 'package.json']) cpSync(join(ROOT, name), join(dir, name), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(dir, 'node_modules'));
  const paths = readdirSync(join(dir, 'dist')).map((name) => join(dir, 'dist', name));
  const holders = paths.filter((path) => path.endsWith('.cjs') && readFileSync(path, 'utf8').includes(RIGHT));
  if (holders.length === 0)
    throw new Error(`The build no longer has ${RIGHT}. Bring test/faults/mutant.ts up to date.`);
  for (const path of holders) writeFileSync(path, readFileSync(path, 'utf8').replace(RIGHT, WRONG));
  return join(dir, 'bin', 'klamm.js');
}
