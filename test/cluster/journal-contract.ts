// What every metadata store must do, and what the metadata log needs of it. It runs in memory, and on a real etcd.
import { expect, test } from 'vitest';
import { EtcdMetadataLog } from '../../src/metadata/etcd/etcd-metadata-log.ts';
import { readCluster, readClusterId, seedCluster } from '../../src/metadata/etcd/transfer.ts';
import { firstRecords } from '../../src/metadata/features.ts';
import { configRecord } from '../../src/metadata/records.ts';
import { systemRandom } from '../../src/platform/random.ts';
import type { Condition, MetadataStore } from '../../src/platform/stores/metadata-store.ts';
import { randomUuid } from '../../src/platform/uuid.ts';
import { until } from '../support/until.ts';

const UNGUARDED: Condition = ['nothing', undefined];
const newId = () => randomUuid(systemRandom);
const setting = (name: string, value = '1') => configRecord(2, 't', name, value);
/** More bytes than etcd takes in a request, and more records than it takes operations. */
const LARGE = Array.from({ length: 200 }, (_, at) => setting(`key${at}`, 'x'.repeat(10_000)));

/** Each store that `open` gives has no keys yet. */
export function journalContract(open: () => MetadataStore) {
  async function seeded() {
    const store = open();
    await seedCluster(store, systemRandom, { clusterId: 'one', records: firstRecords('1') });
    const [a, b] = [new EtcdMetadataLog(store), new EtcdMetadataLog(store)];
    await Promise.all([a.read(), b.read()]);
    return { store, a, b };
  }

  test('a transaction does all of its operations if its conditions hold, and otherwise none', async () => {
    const store = open();
    const puts = [
      { put: 'a', value: '1' },
      { put: 'b', value: '2' },
    ];
    expect((await store.transact([['a', undefined]], puts)).succeeded).toBe(true);
    const failing: Condition[] = [
      ['a', undefined],
      ['a', '2'],
      ['missing', ''],
    ];
    for (const condition of failing) {
      const response = await store.transact([['b', '2'], condition], [{ delete: 'b' }, { get: 'a' }]);
      expect(response).toMatchObject({ succeeded: false, entries: [] });
    }
    const { entries } = await store.transact([['b', '2']], [{ delete: 'a' }, { get: 'a', end: 'c' }]);
    expect(entries).toMatchObject([[], [{ key: 'b', value: Buffer.from('2') }]]);
  });

  test('a range is in the order of its keys, without its end, and up to its limit', async () => {
    const store = open();
    for (const key of ['k/2', 'k0', 'k/10', 'k/1', 'k']) await store.transact([], [{ put: key, value: '' }]);
    const range = { get: 'k/', end: 'k0' };
    const { entries } = await store.transact([], [range, { ...range, limit: 2 }, { get: 'k/' }]);
    expect(entries.map((found) => found.map(({ key }) => key).join())).toEqual(['k/1,k/10,k/2', 'k/1,k/10', '']);
  });

  test('the revision counts the transactions that change keys, and a key keeps that of its creation', async () => {
    const store = open();
    const { revision } = await store.transact(
      [],
      [
        { put: 'a', value: '1' },
        { put: 'b', value: '1' },
      ],
    );
    await store.revoke(await store.grant(60));
    await store.transact([], [{ delete: 'missing' }]);
    await store.transact([], [{ put: 'a', value: '2' }, { delete: 'b' }]);
    const response = await store.transact(
      [],
      [
        { put: 'b', value: '3' },
        { get: 'a', end: 'c' },
      ],
    );
    const revisions = [response.revision, ...response.entries[1].map(({ createRevision }) => createRevision)];
    expect(revisions.map((each) => each - revision)).toEqual([2, 0, 2]);
  });

  test('a lease that runs out takes its keys with it, tells the watch, and cannot be used again', async () => {
    const store = open();
    const lease = await store.grant(1);
    await store.transact(
      [],
      [
        { put: 's/1', value: '', lease },
        { put: 's/2', value: '' },
      ],
    );
    const keys = async () => (await store.transact([], [{ get: 's/', end: 's0' }])).entries[0].map(({ key }) => key);
    let seen: string[] = [];
    store.watch('s/', 's0', async () => {
      seen = await keys().catch(() => seen);
    });
    await until('the key to go', () => seen.join() === 's/2');
    expect(await store.renew(lease, 60_000)).toBe(false);
    for (const use of [() => store.transact([], [{ put: 's/1', value: '', lease }]), () => store.revoke(lease)]) {
      await expect(use()).rejects.toMatchObject({ code: 'KLAMM_ETCD_UNAVAILABLE' });
    }
  });

  test('a request that is too large is rejected for good, and a closed store is unavailable', async () => {
    const store = open();
    const large = store.transact([], [{ put: 'a', value: Buffer.alloc(1600 * 1024) }]);
    await expect(large).rejects.toMatchObject({ code: 'KLAMM_ETCD_REFUSED' });
    store.close();
    await expect(store.transact([], [{ get: 'a' }])).rejects.toMatchObject({ code: 'KLAMM_ETCD_UNAVAILABLE' });
  });

  test('of clusters that begin at once, one is stored, whatever its size', async () => {
    const store = open();
    expect(await readCluster(store)).toBeUndefined();
    const seed = (clusterId: string) =>
      seedCluster(store, systemRandom, { clusterId, records: [...LARGE, setting('id', clusterId)] });
    const [first, second] = await Promise.all([seed('a'), seed('b')]);
    const settings = (await readCluster(store))?.image.configs(2, 't');
    expect([second, settings?.get('id'), settings?.size]).toEqual([first, first, 201]);
  });

  test('an append that has not seen the last one is rejected, however large', async () => {
    const { a, b } = await seeded();
    const id = newId();
    expect(await a.append(id, LARGE, UNGUARDED)).toBe(true);
    for (const records of [LARGE, [setting('b')]]) expect(await b.append(newId(), records, UNGUARDED)).toBe(false);
    expect(await b.read()).toMatchObject({ isSnapshot: false, changeIds: [id], records: LARGE });
    expect(await b.append(newId(), [setting('b')], UNGUARDED)).toBe(true);
    expect((await a.read()).records).toEqual([setting('b')]);
  });

  test('a writer whose lease has ended stores nothing, though the metadata log has not moved', async () => {
    const { store, a, b } = await seeded();
    const lease = await store.grant(60);
    await store.transact([], [{ put: 'session', value: 'mine', lease }]);
    expect(await store.renew(lease, 60_000)).toBe(true);
    expect(await a.append(newId(), [setting('a')], ['session', 'mine'])).toBe(true);
    await store.revoke(lease);
    expect(await store.renew(lease, 60_000)).toBe(false);
    expect(await a.append(newId(), [setting('late')], ['session', 'mine'])).toBe(false);
    expect((await b.read()).records).toEqual([setting('a')]);
  });

  test('a large change that breaks off is not seen, and its parts go with later snapshots', async () => {
    const { store, a, b } = await seeded();
    const transact = store.transact.bind(store);
    let left = 3;
    store.transact = (...call) => (left-- === 0 ? Promise.reject(new Error('gone')) : transact(...call));
    await expect(a.append(newId(), LARGE, UNGUARDED)).rejects.toThrow('gone');
    expect((await b.read()).records).toEqual([]);
    for (const name of ['a', 'b']) {
      await a.append(newId(), [setting(name)], UNGUARDED);
      await store.compact((await a.snapshot(newId(), [setting(`after ${name}`)], UNGUARDED)) || 1);
      await a.read();
    }
    const { entries } = await store.transact([], [{ get: 'log/', end: 'partt' }]);
    expect(entries[0].map(({ key }) => key.slice(0, 22).replace(/0+(?=\d)/, ''))).toEqual([
      'log/1',
      'parts/1',
      'parts/2',
    ]);
    expect(await b.read()).toMatchObject({ isSnapshot: true, records: [setting('after b')] });
    expect(b.end).toEqual(a.end);
  });

  test('a reader far behind gets every change in order', async () => {
    const { a, b } = await seeded();
    const records = Array.from({ length: 70 }, (_, at) => setting(`key${at}`));
    for (const record of records) await a.append(newId(), [record], UNGUARDED);
    expect((await b.read()).records).toEqual(records);
  });

  test('a watch tells of an append', async () => {
    const { store, a } = await seeded();
    let calls = 0;
    store.watch('state/', 'state0', () => calls++);
    await until('the watch to begin', () => calls > 0);
    await a.append(newId(), [setting('a')], UNGUARDED);
    await until('the watch to fire', () => calls > 1);
  });

  test('keys that are missing, foreign or newer are rejected by name', async () => {
    const { store, a, b } = await seeded();
    for (const name of ['a', 'b']) await a.append(newId(), [setting(name)], UNGUARDED);
    await store.transact([], [{ delete: 'log/0000000000000000' }]);
    await expect(b.read()).rejects.toThrow('some of its keys are missing');
    await store.transact([], [{ put: 'snapshot', value: '{' }]);
    await expect(a.read()).rejects.toMatchObject({ code: 'KLAMM_METADATA_DAMAGED' });
    await store.transact([], [{ put: 'cluster', value: 'other' }]);
    await expect(readClusterId(store)).rejects.toThrow("is not Klamm's");
    await store.transact([], [{ put: 'cluster', value: '{"format":2,"clusterId":"one"}' }]);
    await expect(readClusterId(store)).rejects.toMatchObject({ code: 'KLAMM_NEWER_FORMAT' });
  });
}
