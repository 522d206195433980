// `klamm-remote.json`, beside the metadata, names the topics that this node has put in the store. Only those are ever
// deleted from it, and only if the node saw the deletion. Metadata from a backup lacks topics that nobody deleted.
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { decodeDocument, encodeDocument } from './document.ts';

export const LEDGER_FILE = 'klamm-remote.json';

export interface Ledger {
  readonly topicIds: readonly Uuid[];
  /** Those of `topicIds` that it saw deleted. */
  readonly deletedIds?: readonly Uuid[];
  /** For a restored node: the last sign of life that the node which it replaces had given. */
  readonly replacesBeat?: string;
  /** It is a broker of a cluster, or has been. */
  readonly wasMember?: boolean;
}

export function readLedger(disk: Disk, directory: string): Ledger {
  const path = `${directory}/${LEDGER_FILE}`;
  return decodeDocument(readFile(disk, path), path) ?? { topicIds: [] };
}

export function writeLedger(disk: Disk, directory: string, ledger: Ledger): Promise<void> {
  return replaceFile(disk, `${directory}/${LEDGER_FILE}`, encodeDocument(ledger));
}
