// What this process can tell about paths that a user has mounted, before any `Disk` is in use.
import fs from 'node:fs';

export interface PathStatus {
  readonly isDirectory: boolean;
  readonly ownerId: number;
  readonly isWritable: boolean;
}

function isWritable(path: string): boolean {
  try {
    fs.accessSync(path, fs.constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Returns undefined if there is nothing at the path, or if a directory on the way is closed to this user. */
export function pathStatus(path: string): PathStatus | undefined {
  try {
    const status = fs.statSync(path);
    return { isDirectory: status.isDirectory(), ownerId: status.uid, isWritable: isWritable(path) };
  } catch {
    return undefined;
  }
}
