import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface TemporaryFolder {
  readonly path: string;
  remove(): void;
}

/** One listener serves them all, since Node warns of more than ten. */
const folders = new Set<TemporaryFolder>();

function removeAll(): void {
  for (const folder of folders) folder.remove();
}

/** A new folder, which goes when the process exits if it has not been removed by then. */
export function temporaryFolder(prefix: string): TemporaryFolder {
  const folder = {
    path: fs.mkdtempSync(join(tmpdir(), prefix)),
    remove(): void {
      folders.delete(folder);
      if (folders.size === 0) process.off('exit', removeAll);
      // At exit, another thread may still be writing there.
      fs.rmSync(folder.path, { recursive: true, force: true, maxRetries: 5, retryDelay: 10 });
    },
  };
  if (folders.size === 0) process.on('exit', removeAll);
  folders.add(folder);
  return folder;
}
