import { readUserFile } from '../../platform/disk/user-file.ts';

const MAX_PROPERTIES_BYTES = 1024 * 1024;

/** The one that the command line names, if it does. */
export function propertiesFileAt(path: string | undefined): { path: string; bytes: Buffer } | undefined {
  return path === undefined ? undefined : { path, bytes: readUserFile(path, MAX_PROPERTIES_BYTES) };
}
