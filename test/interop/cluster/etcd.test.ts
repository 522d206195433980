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
import { type Etcd, startEtcd } from '../../support/etcd.ts';
import { claimPorts } from '../../support/kafka-process.ts';
import { until } from '../../support/until.ts';

const NO_FILES = { ca: undefined, certificate: undefined, key: undefined };
let prefixes = 0;

function connect(etcd: Etcd, more: Partial<EtcdConfig> = {}) {
  const config = { endpoints: [etcd.endpoint], prefix: `/test${prefixes++}/`, login: undefined, files: NO_FILES };
  const store = new EtcdStore({ ...config, ...more }, systemClock);
  onTestFinished(() => store.close());
  return store;
}

const put = (store: EtcdStore, key = 'a/1') => store.transact([], [{ put: key, value: 'x' }]);

describe('an etcd with the lowest limits that Klamm takes', () => {
  let etcd: Etcd;
  beforeAll(async () => {
    etcd = await startEtcd({ flags: ['--max-txn-ops=4', '--max-request-bytes=524288'] });
  });
  afterAll(() => etcd?.close());

  journalContract(() => connect(etcd));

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

describe('an etcd with TLS and logins', () => {
  const login = { name: 'klamm', password: 'correct horse' };
  let etcd: Etcd;
  let files: EtcdConfig['files'];
  beforeAll(async () => {
    etcd = await startEtcd({ tls: 'mutual', login: { username: login.name, password: login.password } });
    files = { ca: etcd.files.authority, certificate: etcd.files.certificate, key: etcd.files.key };
  });
  afterAll(() => etcd?.close());

  test('is used with both, also once it has forgotten its tokens', async () => {
    const store = connect(etcd, { files, login });
    const lease = await store.grant(600);
    await etcd.ctl('user', 'delete', login.name);
    await etcd.ctl('user', 'add', `${login.name}:${login.password}`);
    await etcd.ctl('user', 'grant-role', login.name, 'broker');
    expect((await put(store)).succeeded).toBe(true);
    expect(await store.renew(lease, 60_000)).toBe(true);
  });

  test('is rejected at an address that its certificate does not name', async () => {
    const relay = createServer((socket) =>
      pipeline(socket, dial(Number(new URL(etcd.endpoint).port), HOST), socket, () => {}),
    );
    onTestFinished(() => void relay.close());
    await once(relay.listen(0, '127.0.0.2'), 'listening');
    const endpoints = [`https://127.0.0.2:${(relay.address() as AddressInfo).port}`];
    await expect(put(connect(etcd, { files, login, endpoints }))).rejects.toThrow(/127.0.0.2 is not in the cert/);
  });

  test.each([
    [
      'a wrong password',
      () => ({ login: { ...login, password: 'hunter2' } }),
      /^(?!.*hunter2).*Check klamm.etcd.username/,
    ],
    ['no authority', () => ({ files: { ...files, ca: undefined } }), /certificate/],
    ['no certificate', () => ({ files: { ...NO_FILES, ca: files.ca } }), /does not answer/],
    ['a missing file', () => ({ files: { ...files, ca: `${etcd.scratch}/none.pem` } }), /none.pem: it does not exist/],
  ])('says what is wrong with %s', async (_, change, message) => {
    const attempt = async () => put(connect(etcd, { files, login, ...change() }));
    await expect(attempt()).rejects.toThrow(message);
  });
});
