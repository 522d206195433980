// What every store must do. Each test gets a place of its own in the store.

import { createHash, randomBytes, randomUUID } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfigs } from '../../src/config/load.ts';
import { resolveRemoteConfig } from '../../src/config/remote-config.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { systemRandom } from '../../src/platform/random.ts';
import type { ObjectStore } from '../../src/platform/stores/object-store.ts';
import { type Clock, systemClock } from '../../src/platform/time/clock.ts';
import { StoreClient } from '../../src/storage/remote/io/store-client.ts';
import type { Settings } from '../support/broker-requests.ts';
import { testMachine } from '../support/test-machine.ts';

export const signal = new AbortController().signal;

export function storeConfigOf(settings: Settings) {
  const overrides = Object.entries({ 'remote.log.storage.system.enable': true, ...settings }).map((pair) =>
    pair.join('='),
  );
  const file = loadConfigs({ overrides, env: {} }).settings;
  return resolveRemoteConfig({ broker: new Map(), cluster: new Map(), file }).store;
}

export function linkTo(settings: Settings, clock: Clock = systemClock, objectStore?: ObjectStore) {
  const machine = testMachine({
    disk: nodeDisk as never,
    clock: clock as never,
    random: systemRandom as never,
    objectStore,
  });
  const link = new StoreClient(storeConfigOf(settings), machine);
  onTestFinished(() => link.close());
  return link;
}

export function bodyOf(
  bytes: Buffer,
  pieces = async function* () {
    yield bytes;
  },
) {
  return () => ({ sizeBytes: bytes.length, md5: createHash('md5').update(bytes).digest('base64'), pieces: pieces() });
}

const sameBytes = (actual: Buffer | undefined, expected: Buffer) => expect(actual?.equals(expected)).toBe(true);

/** `pageSize` is how many names the store lists at a time. `storeFor` replaces the store that the configs name. */
export function testStoreContract(
  configsFor: (place: string) => Settings,
  pageSize: number,
  storeFor?: (place: string) => ObjectStore,
) {
  const open = (place = `${randomUUID()} é`) =>
    linkTo(configsFor(encodeURIComponent(place)), systemClock, storeFor?.(place));
  const namesIn = async (link: StoreClient, dir: string) =>
    (await link.list(dir, signal)).objects.map(({ name }) => name).sort();

  test('gives back an object whole, and any range of it', async () => {
    const [link, bytes] = [open(), randomBytes(9 << 20)];
    await link.put('c/-t_=/0/a.log', bodyOf(bytes), signal);
    sameBytes(await link.get('c/-t_=/0/a.log', undefined, signal), bytes);
    for (const [position, sizeBytes] of [
      [0, 1],
      [3 << 20, 2 << 20],
      [bytes.length - 5, 5],
      [bytes.length - 5, 50],
      [bytes.length + 9, 5],
    ]) {
      sameBytes(
        await link.get('c/-t_=/0/a.log', { position, sizeBytes }, signal),
        bytes.subarray(position, position + sizeBytes),
      );
    }
  });

  test('fills one buffer after another from a range, and says how far it got', async () => {
    const [link, bytes] = [open(), randomBytes(3 << 20)];
    await link.put('c/a.log', bodyOf(bytes), signal);
    const targets = [1_000_001, 3, 700_000].map((sizeBytes) => Buffer.from(new SharedArrayBuffer(sizeBytes)));
    for (const position of [7, 1 << 20, 2 << 20]) {
      const readBytes = await link.fill('c/a.log', position, targets, signal);
      sameBytes(Buffer.concat(targets, readBytes), bytes.subarray(position, position + 1_700_004));
    }
    expect(await link.fill('c/none', 0, targets, signal)).toBeUndefined();
  });

  test('keeps an empty object, and replaces one', async () => {
    const link = open();
    for (const bytes of [Buffer.alloc(0), Buffer.from('second')]) {
      await link.put('c/note', bodyOf(bytes), signal);
      sameBytes(await link.get('c/note', undefined, signal), bytes);
    }
    expect(await namesIn(link, 'c/')).toEqual(['note']);
  });

  test('has an object at every moment while several replace it', async () => {
    const link = open();
    await link.put('c/beat', bodyOf(Buffer.from('0 0')), signal);
    const write = async (writer: number) => {
      for (let beat = 1; beat <= 3; beat++) await link.put('c/beat', bodyOf(Buffer.from(`${writer} ${beat}`)), signal);
    };
    let isWriting = true;
    const writing = Promise.all([1, 2, 3].map(write)).finally(() => {
      isWriting = false;
    });
    while (isWriting) {
      expect(String(await link.get('c/beat', undefined, signal))).toMatch(/^\d \d$/);
      expect(await namesIn(link, 'c/')).toContain('beat');
    }
    await writing;
    expect(String(await link.get('c/beat', undefined, signal))).toMatch(/ 3$/);
  });

  test('takes what is missing for no error', async () => {
    const link = open();
    expect(await link.get('c/none', undefined, signal)).toBeUndefined();
    expect(await link.get('c/none', { position: 5, sizeBytes: 5 }, signal)).toBeUndefined();
    expect(await link.list('c/', signal)).toEqual({ objects: [], dirs: [] });
    await link.remove('c/none', signal);
    await link.remove('c/', signal);
  });

  test('lists one level, with sizes and times, and nothing from a neighbour of a longer name', async () => {
    const place = randomUUID();
    const link = open(place);
    await open(`${place}2`).put('c/other', bodyOf(Buffer.from('x')), signal);
    for (const key of ['c/a', 'c/1/b', 'c/10/b', 'c2/b']) await link.put(key, bodyOf(Buffer.from('abc')), signal);
    const { objects, dirs } = await link.list('c/', signal);
    expect([objects, dirs.sort()]).toEqual([
      [{ name: 'a', sizeBytes: 3, modifiedMs: expect.any(Number) }],
      ['1', '10'],
    ]);
    expect(Math.abs(objects[0].modifiedMs - Date.now())).toBeLessThan(600_000);
    expect((await link.list('', signal)).dirs.sort()).toEqual(['c', 'c2']);
  });

  test('lists more than a page', async () => {
    const link = open();
    const names = Array.from({ length: pageSize + 3 }, (_, index) => String(index).padStart(5, '0'));
    const queue = names.values();
    const lane = async () => {
      for (const name of queue) await link.put(`c/${name}`, bodyOf(Buffer.from(name)), signal);
    };
    await Promise.all(Array.from({ length: 8 }, lane));
    expect(await namesIn(link, 'c/')).toEqual(names);
  });

  test('deletes an object, and a directory only once it is empty', async () => {
    const link = open();
    await link.put('c/t/a', bodyOf(Buffer.from('a')), signal);
    await link.remove('c/t/', signal);
    expect(await namesIn(link, 'c/t/')).toEqual(['a']);
    await link.remove('c/t/a', signal);
    await link.remove('c/t/', signal);
    expect(await link.list('c/', signal)).toEqual({ objects: [], dirs: [] });
  });

  test('shows nothing of a write that breaks off, and keeps what was there', async () => {
    const [link, bytes] = [open(), randomBytes(2 << 20)];
    async function* half() {
      yield bytes.subarray(0, 1 << 20);
      throw new Error('the disk failed');
    }
    await link.put('c/old', bodyOf(Buffer.from('old')), signal);
    for (const key of ['c/old', 'c/new'])
      await expect(link.put(key, bodyOf(bytes, half), signal)).rejects.toThrow('the disk failed');
    sameBytes(await link.get('c/old', undefined, signal), Buffer.from('old'));
    expect((await namesIn(link, 'c/')).filter((name) => !name.endsWith('.tmp'))).toEqual(['old']);
  });

  test('stops a write when it is told to', async () => {
    const [link, bytes, abort] = [open(), randomBytes(2 << 20), new AbortController()];
    async function* interrupted() {
      yield bytes.subarray(0, 1 << 20);
      abort.abort(new Error('stopping'));
      yield bytes.subarray(1 << 20);
    }
    await expect(link.put('c/a', bodyOf(bytes, interrupted), abort.signal)).rejects.toThrow('stopping');
    expect(await link.get('c/a', undefined, signal)).toBeUndefined();
  });
}
