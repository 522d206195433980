import { once } from 'node:events';
import { type AddressInfo, createServer, connect as dial } from 'node:net';
import { pipeline } from 'node:stream';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { EtcdStore } from '../../../src/metadata/etcd/etcd-store.ts';
import { codeOf } from '../../../src/platform/errors.ts';
import type { EtcdConfig } from '../../../src/platform/stores/metadata-store.ts';
import { systemClock } from '../../../src/platform/time/clock.ts';
import { journalContract } from '../../cluster/journal-contract.ts';
import { HOST } from '../../support/broker-process.ts';
import { Etcd, startEtcd } from '../../support/etcd.ts';
import { claimPorts } from '../../support/kafka-process.ts';
import { until } from '../../support/until.ts';

const NO_FILES = { ca: undefined, certificate: undefined, key: undefined };
let prefixes = 0;

function connect(etcd: Etcd, more: Partial<EtcdConfig> = {}) {
  const config = { endpoints: [etcd.endpoint], prefix: `/test${prefixes++}/`, user: undefined, files: NO_FILES };
  const store = new EtcdStore({ ...config, ...more }, systemClock);
  onTestFinished(() => store.close());
  return store;
}

const put = (store: EtcdStore, key = 'a/1') => store.transact([], [{ put: key, value: 'x' }]);

const VERSIONS = [
  ['3.4', false],
  ['3.6', true],
] as const;

describe.each(VERSIONS)('etcd %s with the lowest limits that Klamm takes', (_, isRecent) => {
  let etcd: Etcd;
  beforeAll(async () => {
    etcd = await startEtcd({ isRecent, flags: ['--max-txn-ops=4', '--max-request-bytes=524288'] });
  });
  afterAll(() => etcd?.close());

  journalContract(() => connect(etcd));

  test("rejects a request above its limit, and sends a response above gRPC's default one", async () => {
    const store = connect(etcd);
    const write = (key: string, sizeBytes: number) =>
      store.transact([], [{ put: key, value: Buffer.alloc(sizeBytes, key) }]);
    // The first is etcd's own to reject, and the second is too large for its gRPC server.
    for (const sizeBytes of [600_000, 3_000_000])
      await expect(write('a/big', sizeBytes)).rejects.toThrow('--max-request-bytes');
    const keys = Array.from({ length: 12 }, (_, at) => `a/${10 + at}`);
    for (const key of keys) await write(key, 500_000);
    const [entries] = (await store.transact([], [{ get: 'a/', end: 'a0' }])).entries;
    expect(entries.filter(({ key, value }) => value.equals(Buffer.alloc(500_000, key))).map(({ key }) => key)).toEqual(
      keys,
    );
  });

  test('gives its quota from 3.6 on', async () => {
    expect(await connect(etcd).usage()).toEqual(
      isRecent ? { usedBytes: expect.any(Number), quotaBytes: 2 ** 31 } : undefined,
    );
  });

  test('is reached through its next member if one is down', async () => {
    const ports = await claimPorts();
    onTestFinished(() => void ports.claim.close());
    const store = connect(etcd, { endpoints: [`http://${HOST}:${ports.broker}`, etcd.endpoint] });
    await expect(put(store)).rejects.toThrow(/does not respond.*ECONNREFUSED/);
    expect((await put(store)).succeeded).toBe(true);
  });

  test('keeps leases and watches through a restart and a compaction, and a timeout is no rejection', async () => {
    const [store, other] = [connect(etcd, { prefix: '/both/' }), connect(etcd, { prefix: '/both/' })];
    const lease = await store.grant(600);
    let calls = 0;
    store.watch('a/', 'a0', () => calls++);
    await until('the watch to begin', () => calls > 0);
    etcd.pause();
    const failure = await until('a timeout', () => store.renew(lease, 200).then(() => undefined, codeOf));
    expect(failure).toBe('KLAMM_ETCD_UNAVAILABLE');
    await etcd.stop();
    calls = 0;
    await etcd.start();
    await until('a write', () => put(other, 'b').catch(() => false));
    await etcd.compact();
    await until('the watch to say that it may have missed something', () => calls > 0);
    calls = 0;
    await until('the watch to tell of a write', async () => (await put(other)) && calls > 0);
    expect(await store.renew(lease, 60_000)).toBe(true);
  });
});

describe.each(VERSIONS)('etcd %s with TLS and authentication', (_, isRecent) => {
  const login = { name: 'klamm', password: 'correct horse' };
  let etcd: Etcd;
  let files: EtcdConfig['files'];
  beforeAll(async () => {
    etcd = await startEtcd({
      isRecent,
      tls: 'mutual',
      login: { username: login.name, password: login.password, prefix: '/test' },
    });
    files = { ca: etcd.files.authority, certificate: etcd.files.certificate, key: etcd.files.key };
  });
  afterAll(() => etcd?.close());

  test('is used with both, also once it has forgotten its tokens', async () => {
    const store = connect(etcd, { files, user: login });
    const lease = await store.grant(600);
    await etcd.ctl('user', 'delete', login.name);
    await etcd.ctl('user', 'add', `${login.name}:${login.password}`);
    await etcd.ctl('user', 'grant-role', login.name, 'broker');
    expect((await put(store)).succeeded).toBe(true);
    expect(await store.renew(lease, 60_000)).toBe(true);
  });

  test("takes the common name of the client's certificate for the user", async () => {
    const store = connect(etcd, { files });
    let calls = 0;
    store.watch('a/', 'a0', () => calls++);
    await until('the watch to begin', () => calls > 0);
    const lease = await store.grant(600);
    expect((await store.transact([], [{ put: 'a/1', value: 'x', lease }])).succeeded).toBe(true);
    expect(await store.renew(lease, 60_000)).toBe(true);
    await until('the watch to report the write', () => calls > 1);
    await expect(put(connect(etcd, { files, prefix: '/other/' }))).rejects.toThrow('permission denied');
  });

  test('is reached by its name too', async () => {
    const endpoints = [etcd.endpoint.replace(HOST, 'localhost')];
    expect((await put(connect(etcd, { files, user: login, endpoints }))).succeeded).toBe(true);
  });

  test('is rejected at an address that its certificate does not name', async () => {
    const relay = createServer((socket) =>
      pipeline(socket, dial(Number(new URL(etcd.endpoint).port), HOST), socket, () => {}),
    );
    onTestFinished(() => void relay.close());
    await once(relay.listen(0, '127.0.0.2'), 'listening');
    const endpoints = [`https://127.0.0.2:${(relay.address() as AddressInfo).port}`];
    await expect(put(connect(etcd, { files, user: login, endpoints }))).rejects.toThrow(/127.0.0.2 is not in the cert/);
  });

  test.each([
    [
      'a wrong password',
      () => ({ user: { ...login, password: 'hunter2' } }),
      /^(?!.*hunter2).*Check klamm.etcd.username/,
    ],
    ['no authority', () => ({ files: { ...files, ca: undefined } }), /certificate/],
    ['no certificate', () => ({ files: { ...NO_FILES, ca: files.ca } }), /does not respond/],
    ['a missing file', () => ({ files: { ...files, ca: `${etcd.scratch}/none.pem` } }), /none.pem: it does not exist/],
  ])('says what is wrong with %s', async (_, change, message) => {
    const attempt = async () => put(connect(etcd, { files, user: login, ...change() }));
    await expect(attempt()).rejects.toThrow(message);
  });
});

test.each(VERSIONS)(
  'with three members of etcd %s, a lease and a watch outlast the member in use',
  async (_, isRecent) => {
    const ports = [await claimPorts(), await claimPorts(), await claimPorts()];
    const peers = ports.map(({ controller }, at) => `m${at}=http://${HOST}:${controller}`);
    const members = ports.map(
      (own, at) => new Etcd({ isRecent, flags: [`--name=m${at}`, `--initial-cluster=${peers}`] }, own),
    );
    onTestFinished(async () => void (await Promise.all(members.map((member) => member.close()))));
    await Promise.all(members.map((member) => member.start()));
    const store = connect(members[0], { prefix: '/three/', endpoints: members.map(({ endpoint }) => endpoint) });
    const lease = await until('a lease', () => store.grant(600).catch(() => false));
    let calls = 0;
    store.watch('a/', 'a0', () => calls++);
    await until('the watch to begin', () => calls > 0);

    await members[0].stop();
    expect(await until('a renewal', () => store.renew(lease, 2000).catch(() => false))).toBe(true);
    const other = connect(members[2], { prefix: '/three/' });
    calls = 0;
    await until(
      'the watch to begin again, and report a write',
      async () => (await put(other).catch(() => false)) && calls > 1,
    );

    // A member without a quorum says so, instead of letting calls time out.
    await members[1].stop();
    await until('a rejection', () =>
      other.renew(lease, 1000).then(
        () => false,
        (error) => /no leader/.test(error.message),
      ),
    );
  },
);
