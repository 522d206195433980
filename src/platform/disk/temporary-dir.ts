import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface TemporaryDir {
  readonly path: string;
  remove(): void;
}

/** One listener serves them all, since Node warns of more than ten. */
const dirs = new Set<TemporaryDir>();

function removeAll(): void {
  for (const dir of dirs) dir.remove();
}

/** A new directory, which goes when the process exits if it has not been removed by then. */
export function temporaryDir(prefix: string): TemporaryDir {
  const dir = {
    path: fs.mkdtempSync(join(tmpdir(), prefix)),
    remove(): void {
      dirs.delete(dir);
      if (dirs.size === 0) process.off('exit', removeAll);
      // At exit, another thread may still be writing there.
      fs.rmSync(dir.path, { recursive: true, force: true, maxRetries: 5, retryDelay: 10 });
    },
  };
  if (dirs.size === 0) process.on('exit', removeAll);
  dirs.add(dir);
  return dir;
}
