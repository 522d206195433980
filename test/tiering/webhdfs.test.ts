import { writeFileSync } from 'node:fs';
import type { RequestListener } from 'node:http';
import { beforeEach, describe, expect, test } from 'vitest';
import { temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { MockHdfs, remoteException, serve } from './mock-hdfs.ts';
import { writeNumbered } from './numbered.ts';
import { runWithStore, startTiered, tiered, untilTiered } from './real-broker.ts';
import { bodyOf, linkTo, signal, testStoreContract } from './store-contract.ts';

const text = (content: string) => bodyOf(Buffer.from(content));
const linkOf = (hosts: string, settings = {}) => linkTo({ 'klamm.remote.url': `webhdfs://u@${hosts}/k`, ...settings });

describe.each(['name node', 'HttpFS'] as const)('through a mock %s', (kind) => {
  let address: string;
  beforeEach(async () => {
    address = await serve(new MockHdfs(kind).respond);
  });
  testStoreContract((place) => ({ 'klamm.remote.url': `webhdfs://${address}/${place}` }), 5);
});

describe('HttpFS, which does not rename over a file', () => {
  async function withNote() {
    const hdfs = new MockHdfs('HttpFS');
    const link = linkOf(await serve(hdfs.respond));
    await link.put('c/note', text('old'), signal);
    return { hdfs, link };
  }

  test('has the old object or the new one wherever its writer dies, and neither after a deletion', async () => {
    const { hdfs, link } = await withNote();
    const states: MockHdfs['files'][] = [];
    hdfs.before = () => void states.push(new Map(hdfs.files));
    await link.put('c/note', text('new'), signal);
    expect([...hdfs.files.keys()]).toEqual(['/k/c/note']);
    expect(states.some((files) => !files.has('/k/c/note'))).toBe(true);
    hdfs.before = () => undefined;

    const seen = new Set<string>();
    for (const files of states) {
      hdfs.files.clear();
      for (const [path, file] of files) hdfs.files.set(path, file);
      // As the daily tidying would.
      for (const { name } of (await link.list('c/', signal)).objects)
        if (name !== 'note') await link.remove(`c/${name}`, signal);
      expect((await link.list('c/', signal)).objects).toMatchObject([{ name: 'note', sizeBytes: 3 }]);
      seen.add(String(await link.get('c/note', undefined, signal)));
      await link.remove('c/note', signal);
      expect(hdfs.files.size).toBe(0);
    }
    expect([...seen]).toEqual(['old', 'new']);
  });

  test("carries a live broker's heartbeats, so a drill does not take over", async () => {
    const address = await serve(new MockHdfs('HttpFS').respond);
    const store = { 'klamm.remote.url': `webhdfs://${address}/k` };
    const live = await startTiered({ ...store, 'klamm.remote.takeover.ms': 500 });
    await live.createTopic('t', tiered());
    await writeNumbered(live, 't', 1500);
    await untilTiered(live, 't');
    const directory = `${temporaryDir()}/data`;
    await outputOf(runWithStore(store, directory, 'restore'));
    const drill = await startTiered({ ...store, 'klamm.remote.takeover.ms': 600_000 }, directory);
    await expect.poll(() => drill.output(), { timeout: 30_000 }).toContain('Another broker of cluster');
  });

  test('fails a write whose rename is declined, and keeps the old object', async () => {
    const { hdfs, link } = await withNote();
    hdfs.before = (operation) => (operation === 'RENAME' ? '{"boolean":false}' : undefined);
    await expect(link.put('c/note', text('new'), signal)).rejects.toThrow('does not rename');
    expect(String(await link.get('c/note', undefined, signal))).toBe('old');
  });

  test('fails a deletion that is declined', async () => {
    const { hdfs, link } = await withNote();
    hdfs.before = (operation) => (operation === 'DELETE' ? '{"boolean":false}' : undefined);
    await expect(link.remove('c/note', signal)).rejects.toThrow('it kept the file');
  });
});

describe.each(['<html>Sign in</html>', '', '{}'])('a 200 with the body "%s"', (body) => {
  test.each([
    ['CREATE', 'put'],
    ['GETFILESTATUS', 'put'],
    ['RENAME', 'put'],
    ['DELETE', 'remove'],
    ['LISTSTATUS_BATCH', 'list'],
    ['OPEN', 'get'],
  ] as const)('does not pass for %s', async (operation, call) => {
    const hdfs = new MockHdfs('name node');
    const link = linkOf(await serve(hdfs.respond));
    await link.put('c/a', text('a'), signal);
    hdfs.before = (each) => (each === operation ? body : undefined);
    const calls = {
      put: () => link.put('c/a', text('b'), signal),
      remove: () => link.remove('c/a', signal),
      list: () => link.list('c/', signal),
      get: () => link.get('c/a', undefined, signal),
    };
    await expect(calls[call]()).rejects.toThrow(/does not respond as WebHDFS does|kept only a part/);
  });
});

test("does not take another kind of server's 404 for an empty directory", async () => {
  const link = linkOf(await serve((_, response) => response.writeHead(404).end('<html>')));
  await expect(link.list('c/', signal)).rejects.toThrow('does not respond as WebHDFS does');
});

describe('two name nodes', () => {
  const refusing =
    (body: string): RequestListener =>
    (_, response) =>
      response.writeHead(403).end(body);
  const standby = refusing(remoteException('StandbyException', 'Operation category READ is not supported'));
  const secured = 'Failed to obtain user group information: SecretManager$InvalidToken: StandbyException';

  async function pair(inactive: RequestListener, settings = {}) {
    const hdfs = new MockHdfs('name node');
    const state = { active: 0, misses: 0 };
    const node = (index: number) =>
      serve((request, response) => {
        // A real standby redirects a write as the active one does.
        const isFirstStep = /op=CREATE(?!.*data=true)/.test(request.url);
        if (index === state.active || isFirstStep) return hdfs.respond(request, response);
        state.misses++;
        inactive(request, response);
      });
    return { state, link: linkOf(`${await node(0)},${await node(1)}`, settings) };
  }

  test.each<[string, RequestListener]>([
    ['stands by', standby],
    ['stands by and cannot check a token', refusing(remoteException('SecurityException', secured))],
    ['drops its connections', ({ socket }) => socket.destroy()],
  ])('fail over and back when one %s, at the cost of one request', async (_, inactive) => {
    const { state, link } = await pair(inactive);
    for (const active of [0, 1, 0]) {
      state.active = active;
      await link.put('c/a', text(`by ${active}`), signal);
      expect(String(await link.get('c/a', undefined, signal))).toBe(`by ${active}`);
    }
    expect(state.misses).toBe(2);
  });

  test('leave one that hangs after one timeout', async () => {
    const { state, link } = await pair(() => {}, { 'klamm.remote.timeout.ms': 300 });
    state.active = 1;
    await expect(link.list('c/', signal)).rejects.toThrow('nothing moved');
    await expect.poll(() => link.list('c/', signal).catch(String)).toEqual({ objects: [], dirs: [] });
  });

  test('are asked for when the only one stands by', async () => {
    await expect(linkOf(await serve(standby)).list('c/', signal)).rejects.toThrow('Give every name node');
  });

  test.each(['a:1,', ',a:1', 'a:1,b:port', 'a:1,,b:2'])('cannot be written as %s', (hosts) => {
    expect(() => linkOf(hosts)).toThrow('klamm.remote.url must be like');
  });
});

describe('a delegation token', () => {
  async function secured(valid: { token: string }) {
    const hdfs = new MockHdfs('name node');
    return serve((request, response) => {
      if (request.url.includes(`delegation=${valid.token}`)) hdfs.respond(request, response);
      else response.writeHead(403).end(remoteException('InvalidToken', request.url));
    });
  }

  test('is hidden in a rejection, which says how to renew it', async () => {
    const link = linkOf(await secured({ token: 'other' }), { 'klamm.remote.delegation.token': 'T0KEN' });
    await expect(link.list('c/', signal)).rejects.toThrow(
      /403 InvalidToken: .*delegation=\[hidden\]\. .*klamm.remote.delegation.token.location/,
    );
  });

  test('is read again from its file', async () => {
    const [path, valid] = [`${temporaryDir()}/token`, { token: 'FIRST' }];
    writeFileSync(path, 'FIRST\n');
    const link = linkOf(await secured(valid), { 'klamm.remote.delegation.token.location': path });
    await link.put('c/a', text('a'), signal);
    valid.token = 'SECOND';
    await expect(link.get('c/a', undefined, signal)).rejects.toThrow('delegation=[hidden]');
    writeFileSync(path, 'SECOND\n');
    expect(String(await link.get('c/a', undefined, signal))).toBe('a');
  });
});
