import { listDir, snapshotPath } from '../../metadata/local/metadata-dir.ts';
import { withWindow } from '../../storage/scan/file-window.ts';
import type { Check } from './context.ts';
import { piecesOf } from './walk.ts';

/** A start reads only the newest, so an older one that is damaged costs nothing. */
export function checkMetadataSnapshots({ disk, findings, opensRecords }: Check, dir: string): void {
  const { snapshots } = listDir(disk, dir);
  for (const snapshot of snapshots) {
    const path = snapshotPath(dir, snapshot);
    withWindow(disk, path, (file) => {
      const bounds = { baseOffset: 0, endOffset: Infinity, sizeBytes: file.sizeBytes };
      for (const piece of piecesOf(file, { bounds, opensRecords })) {
        if ('header' in piece) continue;
        const severity = snapshot === snapshots.at(-1) ? 'damage' : 'notice';
        findings.add({
          severity,
          kind: 'metadata',
          path,
          position: piece.position,
          message: piece.cause,
          isRepairable: false,
        });
      }
    });
  }
}
