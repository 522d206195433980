import { existsSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { DelayedResponse } from '../../src/network/request-handler.ts';
import { CachedFile, FileCache } from '../../src/platform/disk/file-cache.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { NotReady } from '../../src/platform/disk/not-ready.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { DirectoryHealth } from '../../src/storage/health/directory-health.ts';
import { watchedDisk } from '../../src/storage/health/watched-disk.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';
import { frame, frames, kernel, OtherProbe, PATHS, patterned, rig } from './connection-support.ts';

/** More than the buffers of a loopback connection can take. */
const FILE_BYTES = 40 << 20;
const CONTENT = patterned(FILE_BYTES);

function segment(disk = nodeDisk) {
  const dir = temporaryDir();
  const cache = new FileCache(disk, systemClock, 1024);
  const file = new CachedFile(cache, `${dir}/segment`, 'read');
  writeFileSync(file.path, CONTENT);
  onTestFinished(() => {
    file.close();
    removeDir(dir);
  });
  const part = (position: number, sizeBytes: number) => ({ records: { file, position, sizeBytes } });
  return { cache, file, part };
}

describe.each(PATHS)('on the %s path, a connection', (path) => {
  /** A client that has asked for the whole file, and reads nothing yet. */
  async function stalledReader() {
    const { cache, file, part } = segment();
    const server = await rig(path, ({ id }) => ({ id, parts: [part(0, FILE_BYTES)] }));
    const client = await server.peer();
    client.socket.pause().write(frame(0));
    await until('the file to be pinned', () => cache.pinnedFiles === 1);
    return { ...server, cache, file, client };
  }

  test('sends empty, small and large slices between bytes', async () => {
    const { cache, part } = segment();
    const sizes = [0, 1, 8192, 8193, 0, 5_000_000, 100, ...Array(80).fill(8000), 70_000, 70_000];
    const parts = (id: number) => sizes.map((size, at) => part(id * 1001 + at, size));
    const client = await (await rig(path, ({ id }) => ({ id, parts: parts(id) }))).peer();
    client.socket.write(frames(6));
    await client.receive(6);
    for (const [id, response] of client.responses.entries()) {
      const isRight = parts(id).map(({ records: { position, sizeBytes } }, at) =>
        response.parts[at].records.equals(CONTENT.subarray(position, position + sizeBytes)),
      );
      expect(isRight).not.toContain(false);
    }
    expect(cache.pinnedFiles).toBe(0);
  });

  test('finishes a slice after the socket was full, although its file was deleted meanwhile', async () => {
    const sendfile = kernel && vi.spyOn(kernel, 'sendfile');
    const { cache, file, client } = await stalledReader();
    file.close();
    rmSync(file.path);
    client.socket.resume();
    await client.receive(1);
    expect(client.responses[0].parts[0].records.equals(CONTENT)).toBe(true);
    expect([cache.pinnedFiles, existsSync(file.path)]).toEqual([0, false]);
    // `sendfile` gives 0 for EAGAIN.
    if (sendfile) expect(sendfile.mock.results.some(({ value }) => value === 0)).toBe(path === 'tuned');
  });

  test('reads a slice whose bytes the descriptor does not have yet', async () => {
    const { file, client } = await stalledReader();
    const sendfile = kernel && vi.spyOn(kernel, 'sendfile').mockClear();
    file.open().isDeferredBelow = () => true;
    client.socket.resume();
    await client.receive(1);
    expect(client.responses[0].parts[0].records.equals(CONTENT)).toBe(true);
    expect(sendfile?.mock.calls ?? []).toEqual([]);
  });

  test('waits for the disk if a slice has left the page cache', async () => {
    const { file, client } = await stalledReader();
    let warm = () => {};
    const warming = new Promise<void>((resolve) => {
      warm = resolve;
    });
    const expectWarm = vi.spyOn(file, 'expectWarm').mockImplementationOnce(() => {
      throw new NotReady(warming);
    });
    client.socket.resume();
    await until('the cold read', () => expectWarm.mock.calls.length > 0);
    expect(expectWarm).toHaveBeenCalledTimes(1);
    warm();
    await client.receive(1);
    expect(client.responses[0].parts[0].records.equals(CONTENT)).toBe(true);
  });

  test('closes if the file is cut short beneath a slice', async () => {
    const { cache, file, client, logged } = await stalledReader();
    truncateSync(file.path, FILE_BYTES - 100_000);
    client.socket.resume();
    await client.closed;
    expect([client.responses, cache.pinnedFiles]).toEqual([[], 0]);
    expect(JSON.stringify(logged)).toContain('was cut short');
  });

  test.each([false, true])('closes if the log is truncated beneath a slice (reopened first: %s)', async (reopens) => {
    const { cache, file, client, logged } = await stalledReader();
    file.close();
    cache.markTruncated([reopens ? new CachedFile(cache, file.path, 'write') : file]);
    client.socket.resume();
    await client.closed;
    expect([client.responses, cache.pinnedFiles]).toEqual([[], 0]);
    expect(JSON.stringify(logged)).toContain('was truncated');
  });

  test('lets go of the file when a stalled reader leaves', async () => {
    const { cache, client, connections, logged } = await stalledReader();
    client.socket.destroy();
    await until('the connection to close', () => connections.size === 0);
    expect([cache.pinnedFiles, logged]).toEqual([0, []]);
  });

  test.each(['bytes', 'slices'])('makes no more answers of %s than a slow reader takes', async (kind) => {
    const { part } = segment();
    const sizeBytes = 200_000;
    const bytesAt = (id: number) => CONTENT.subarray(id, id + sizeBytes);
    let handled = 0;
    const { peer, letOthersRun } = await rig(path, ({ id }) => {
      handled++;
      return { id, parts: [kind === 'bytes' ? { records: bytesAt(id) } : part(id, sizeBytes)] };
    });
    const client = await peer();
    client.socket.pause().write(frames(400));
    await letOthersRun();
    expect(handled).toBeGreaterThan(0);
    expect(handled * sizeBytes).toBeLessThan(FILE_BYTES / 2);
    client.socket.resume();
    await client.receive(400);
    expect(client.responses.filter(({ parts }, id) => !parts[0].records.equals(bytesAt(id)))).toHaveLength(0);
  });

  test('keeps the slices of a response that is ready before its turn', async () => {
    const { cache, file, part } = segment();
    const first = new DelayedResponse<{ id: number }>(false);
    const { peer } = await rig(path, () => first, {
      other: ({ id }) => ({ id, parts: [part(5, 10), part(9, 99_999)] }),
    });
    const client = await peer();
    client.socket.write(Buffer.concat([frame(0), frame(1, undefined, OtherProbe)]));
    await until('the file to be pinned', () => cache.pinnedFiles === 1);
    file.close();
    first.onResponse({ id: 0 });
    await client.receive(2);
    const received = Buffer.concat(client.responses[1].parts.map(({ records }) => records));
    expect(received.equals(Buffer.concat([CONTENT.subarray(5, 15), CONTENT.subarray(9, 100_008)]))).toBe(true);
    expect(cache.pinnedFiles).toBe(0);
  });
});

describe.runIf(kernel)('when sendfile fails', () => {
  const SLICE_BYTES = 6 << 20;

  /** The first call goes through, so the failure comes in the middle of a response. */
  async function fetchWith(code: keyof typeof constants.errno) {
    const health = new DirectoryHealth(testMachine(), '/logs', 0, 1);
    const { part } = segment(watchedDisk({ ...testMachine(), disk: nodeDisk }, () => health));
    const server = await rig('tuned', ({ id }) => ({ id, parts: [part(7, SLICE_BYTES)] }));
    const { sendfile } = kernel;
    vi.spyOn(kernel, 'sendfile').mockReturnValue(-constants.errno[code]).mockImplementationOnce(sendfile);
    const client = await server.peer();
    client.socket.write(frame(0));
    return { ...server, health, client };
  }

  test('with EIO, the directory goes offline and the cause is logged', async () => {
    const { client, health, logged } = await fetchWith('EIO');
    await client.closed;
    expect(health.failure?.message).toMatch(/offline, since reading .*segment failed \(EIO/);
    expect(JSON.stringify(logged)).toContain('EIO');
  });

  test.each(['EINVAL', 'ENOSYS', 'EPERM', 'ENOMEM'] as const)('with %s, the rest is read and sent', async (code) => {
    const { client, health, logged } = await fetchWith(code);
    await client.receive(1);
    expect(client.responses[0].parts[0].records.equals(CONTENT.subarray(7, 7 + SLICE_BYTES))).toBe(true);
    expect([health.failure, logged]).toEqual([undefined, []]);
  });

  test('with EPIPE, a client has left and nothing is logged', async () => {
    const { client, health, logged } = await fetchWith('EPIPE');
    await client.closed;
    expect([health.failure, logged]).toEqual([undefined, []]);
  });

  test("the kernel's own error comes through", () => {
    const { file } = segment();
    expect(kernel.sendfile(-1, file.open().descriptor, 0, 10)).toBe(-constants.errno.EBADF);
  });
});
