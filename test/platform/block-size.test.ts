import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { afterEach, expect, test, vi } from 'vitest';

afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

test.runIf(process.platform === 'linux').each([
  ['with koffi', '0'],
  ['without it', '1'],
])('measures a disk by its blocks and not by its size of transfer, %s', async (_, portable) => {
  vi.stubEnv('KLAMM_PORTABLE', portable).resetModules();
  const { nodeDisk } = await import('../../src/platform/disk/node-disk.ts');
  const status = fs.statfsSync(tmpdir());
  const statfs = vi.spyOn(fs, 'statfsSync').mockReturnValue(status);
  const space = nodeDisk.space(tmpdir());
  // As on virtiofs.
  statfs.mockReturnValue({ ...status, bsize: 1 << 20 });
  expect(nodeDisk.space(tmpdir())).toEqual(space);
});
