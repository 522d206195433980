// `npm run test:threads` runs the scenarios, the security tests and the fault run with network threads too.
import { once } from 'node:events';
import { closeSync, openSync, readdirSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { Worker } from 'node:worker_threads';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { authenticate } from '../../src/network/outbound-connection.ts';
import { placementFor } from '../../src/network/placement.ts';
import { DelayedResponse } from '../../src/network/request-handler.ts';
import { CachedFile, FileCache } from '../../src/platform/disk/file-cache.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { encodeRequest } from '../../src/protocol/header.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import type { BatchRules } from '../../src/record/check.ts';
import { At, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { grantChecks, hasPassedOn, revokeChecks } from '../../src/server/produce/thread-checks.ts';
import { GROUPS } from '../scenarios/groups.ts';
import { readPinned } from '../scenarios/harness/pinned.ts';
import { runScenarios, SCENARIO_CONFIGS } from '../scenarios/harness/run.ts';
import { aclOf, grant, PASSWORD, type Secured, startSecured } from '../security/secured.ts';
import { startKlamm } from '../support/broker-process.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize, fetchAllBatches, patched } from '../support/wire-batches.ts';
import { frame, frames, kernel, patterned, rig } from './connection-support.ts';

/** More than the buffers of a loopback connection can take. */
const FILE_BYTES = 40 << 20;
const CONTENT = patterned(FILE_BYTES);
const OTHER_CONTENT = Buffer.alloc(FILE_BYTES, 'other bytes ');
const ALWAYS = { threads: 'always' } as const;

function segment() {
  const dir = temporaryDir();
  // It keeps two files open.
  const cache = new FileCache(nodeDisk, systemClock, 0);
  const fileOf = (name: string, content: Buffer) => {
    const file = new CachedFile(cache, `${dir}/${name}`, 'read');
    writeFileSync(file.path, content);
    onTestFinished(() => file.close());
    return file;
  };
  onTestFinished(() => removeDir(dir));
  return { cache, fileOf, file: fileOf('segment', CONTENT) };
}

describe.runIf(kernel)('a slice that waits on a network thread', () => {
  async function stalledReader() {
    const { cache, fileOf, file } = segment();
    const records = { file, position: 0, sizeBytes: FILE_BYTES };
    const server = await rig('tuned', ({ id }) => ({ id, parts: [{ records }] }), ALWAYS);
    const client = await server.peer();
    const chunks: Buffer[] = [];
    client.socket.on('data', (chunk) => chunks.push(chunk));
    client.socket.pause().write(frame(0));
    await until('the first bytes', () => client.socket.readableLength > 0);
    expect(cache.pinnedFiles).toBe(1);
    /** Reads until the response is whole or the connection closes. */
    async function readOn() {
      client.socket.resume();
      await until('the end', () => client.responses.length > 0 || client.socket.destroyed);
      await until('the file to be released', () => cache.pinnedFiles === 0);
      const bytes = Buffer.concat(chunks);
      const sent = bytes.subarray(bytes.indexOf(CONTENT.subarray(0, 64))).subarray(0, FILE_BYTES);
      return { isWhole: sent.length === FILE_BYTES, isOriginal: sent.equals(CONTENT.subarray(0, sent.length)) };
    }
    return { ...server, cache, fileOf, file, client, readOn };
  }

  test('is not sent on once its log is deleted, whoever opens files next', async () => {
    const { cache, fileOf, file, readOn, logged } = await stalledReader();
    file.close();
    rmSync(file.path);
    await cache.settled();
    fileOf('other', OTHER_CONTENT).open();
    expect(await readOn()).toEqual({ isWhole: false, isOriginal: true });
    expect(JSON.stringify(logged)).toContain('was closed or truncated');
  });

  test('is not copied to memory, however many wait with it', async () => {
    const { file } = segment();
    const parts = Array(3000).fill({ records: { file, position: 0, sizeBytes: 512 << 10 } });
    const { peer } = await rig('tuned', ({ id }) => ({ id, parts: id === 1 ? parts : [] }), ALWAYS);
    const [client, ...witnesses] = [await peer(), await peer(), await peer()];
    const before = process.memoryUsage.rss();
    client.socket.pause().write(frame(1));
    await until('the first bytes', () => client.socket.readableLength > 0);
    // One of these shares the thread, which has then queued all the slices.
    for (const { socket } of witnesses) socket.write(frame(0));
    for (const witness of witnesses) await witness.receive(1);
    expect(process.memoryUsage.rss() - before).toBeLessThan(200 << 20);
  });

  test('is not sent on once its file is truncated, although other bytes take its place', async () => {
    const { file, readOn } = await stalledReader();
    file.close();
    truncateSync(file.path, 0);
    writeFileSync(file.path, OTHER_CONTENT);
    expect(await readOn()).toEqual({ isWhole: false, isOriginal: true });
  });

  test('keeps its descriptor while the cache evicts files and others take their numbers', async () => {
    const { fileOf, readOn } = await stalledReader();
    const other = fileOf('other', OTHER_CONTENT);
    for (let index = 0; index < 6; index++) fileOf(`small-${index}`, Buffer.alloc(1)).open();
    const descriptors = Array.from({ length: 64 }, () => openSync(other.path, 'r'));
    onTestFinished(() => descriptors.forEach((descriptor) => void closeSync(descriptor)));
    expect(await readOn()).toEqual({ isWhole: true, isOriginal: true });
  });

  test('is released when its reader leaves', async () => {
    const { cache, client, connections } = await stalledReader();
    client.socket.destroy();
    await until('the release', () => connections.size === 0 && cache.pinnedFiles === 0);
  });

  test('is released when the thread dies, and the next client is served without one', async () => {
    const posting = vi.spyOn(Worker.prototype, 'postMessage');
    const { cache, readOn, peer, logged } = await stalledReader();
    await (posting.mock.contexts[0] as Worker).terminate();
    expect(await readOn()).toEqual({ isWhole: false, isOriginal: true });
    expect(logged).toContainEqual(expect.objectContaining({ level: 'error', code: 'KLAMM_WORKER_DIED' }));
    const next = await peer();
    next.socket.write(frame(1));
    expect([await next.receive(1), cache.pinnedFiles]).toEqual([[1], 0]);
  });
});

describe.runIf(kernel)('with network threads, a connection', () => {
  test('loses no byte in either direction while it moves to a thread and back', async () => {
    const { file } = segment();
    const sizes = [0, 10, 9000, 70_000, 300_000, 3_000_000];
    const payloads = sizes.map((size) => CONTENT.subarray(0, size));
    const places: boolean[] = [];
    const { peer } = await rig(
      'tuned',
      ({ id, payload }, { thread }) => {
        if (places.at(-1) !== (thread !== undefined)) places.push(thread !== undefined);
        const sizeBytes = payload.equals(payloads[id % sizes.length]) ? payload.length : 1;
        const response = { id, parts: [{ records: { file, position: 0, sizeBytes } }] };
        if (id % 5 > 0) return response;
        const delayed = new DelayedResponse<typeof response>(false);
        setTimeout(() => delayed.onResponse(response), 2);
        return delayed;
      },
      { threads: 'moving' },
    );
    const descriptorCount = () => readdirSync('/proc/self/fd').length;
    const client = await peer();
    let settledCount = Infinity;
    for (let id = 0; places.length < 30; id += 4) {
      for (let next = id; next < id + 4; next++) client.socket.write(frame(next, payloads[next % sizes.length]));
      await client.receive(4);
      for (const [at, response] of client.responses.splice(0).entries()) {
        expect(response.id).toBe(id + at);
        expect(response.parts[0].records.equals(payloads[response.id % sizes.length])).toBe(true);
      }
      if (places.length <= 6) settledCount = descriptorCount();
    }
    expect(descriptorCount()).toBeLessThan(settledCount + 8);
  });

  test('is not read while its request waits, and loses nothing when many fill the arena', async () => {
    const payload = CONTENT.subarray(0, 1 << 20);
    const held: DelayedResponse<{ id: number }>[] = [];
    const { peer, letOthersRun, connections } = await rig(
      'tuned',
      (request) => {
        if (request.id > 0) return { id: request.payload.equals(payload) ? request.id : -1 };
        return held[held.push(new DelayedResponse(true)) - 1];
      },
      ALWAYS,
    );
    const clients = await Promise.all(Array.from({ length: 12 }, peer));
    const requests = Buffer.concat([frame(0), ...Array.from({ length: 30 }, (_, at) => frame(at + 1, payload))]);
    for (const { socket } of clients) socket.write(requests);
    await until('the first requests', () => held.length === clients.length);
    await letOthersRun();
    for (const { channel } of connections) expect(channel.inbox.heldBytes).toBeLessThan(4 << 20);
    for (const delayed of held) delayed.onResponse({ id: 0 });
    for (const client of clients) expect(await client.receive(31)).toEqual([...Array(31).keys()]);
  });

  test('makes no more responses than a slow reader takes', async () => {
    let count = 0;
    const records = CONTENT.subarray(0, 1 << 20);
    const handle = ({ id }: { id: number }) => {
      count++;
      return { id, parts: [{ records }] };
    };
    const { peer, letOthersRun } = await rig('tuned', handle, ALWAYS);
    const client = await peer();
    client.socket.pause().end(frames(60));
    await letOthersRun();
    await letOthersRun();
    expect(count).toBeLessThan(30);
    client.socket.resume();
    await client.closed;
    expect(client.ids).toEqual([...Array(60).keys()]);
  });

  test('moves only when it and the owner are busy, and its thread goes when the load does', async () => {
    const clock = new ManualClock();
    const { peer, connections, logged } = await rig('tuned', ({ id }) => ({ id }), { clock, threads: 'under load' });
    const [busy, quiet] = [await peer(), await peer()];
    const places = () => [...connections].map(({ channel }) => (channel.thread ? 'thread' : 'owner'));
    const share = vi.spyOn(performance, 'eventLoopUtilization');
    async function load(utilization: number) {
      share.mockReturnValue({ idle: 0, active: 0, utilization });
      busy.socket.write(frame(0, CONTENT.subarray(0, 200_000)));
      quiet.socket.write(frame(0));
      await Promise.all([busy, quiet].map((client) => client.receive(1).then(() => client.responses.splice(0))));
      await clock.advance(200);
    }
    for (let round = 0; round < 5; round++) await load(0.2);
    expect([places(), logged]).toEqual([['owner', 'owner'], []]);
    await until('the move', () => load(0.9).then(() => places().includes('thread')));
    expect(places()).toEqual(['thread', 'owner']);
    await until('the exit', () => clock.advance(5000).then(() => logged.length > 1));
    expect(logged.map(({ message }) => message)).toEqual([
      'Started a network thread. 1 of at most 2 run.',
      'Stopped a network thread. 0 of at most 2 run.',
    ]);
    await load(0.2);
    expect(places()).toEqual(['owner', 'owner']);
  });

  test('has its batches checked there only under rules that it was granted, and only those that pass unchanged', async () => {
    const rules = {
      compressionType: 'producer',
      maxMessageBytes: 1 << 20,
      timestampType: 'CreateTime',
      timestampAfterMaxMs: Infinity,
      timestampBeforeMaxMs: Infinity,
    } as BatchRules;
    const { peer, connections, handlers } = await rig('tuned', ({ id }) => ({ id }), ALWAYS);
    let seen: { records: Buffer; passes: boolean[] } | undefined;
    handlers.set(Produce.key, {
      api: Produce,
      handle({ topicData }: ReturnType<typeof produceBody>, { thread }) {
        const records = topicData[0].partitionData[0].records as Buffer;
        const passes = [rules, { ...rules }].map((each) => thread !== undefined && hasPassedOn(thread, records, each));
        seen = { records: Buffer.from(records), passes };
        return new DelayedResponse(false);
      },
    });
    const client = await peer();
    const thread = await until('the connection', () => [...connections][0]?.channel.thread);
    async function passes(topic: string, batch: Buffer) {
      seen = undefined;
      // Notes reach the thread at the end of the turn.
      await new Promise((resolve) => setTimeout(resolve, 30));
      client.socket.write(encodeRequest(Produce, 9, produceBody(topic, batch), 0));
      const { records, passes } = await until('the request', () => seen);
      expect([records.equals(batch), passes[1]]).toEqual([true, false]);
      return passes[0];
    }
    const good = batchOfSize(100_000);
    expect(await passes('a', good)).toBe(false);
    grantChecks(thread, 'a', rules);
    await until('a mark', () => passes('a', good));
    expect(await passes('b', good)).toBe(false);
    expect(await passes('a', Buffer.from(good).fill(0, 500, 501))).toBe(false);
    const unstamped = patched(good, (copy) => copy.writeBigInt64BE(-1n, At.maxTimestamp));
    expect(await passes('a', unstamped)).toBe(false);
    revokeChecks(thread);
    await until('no mark', async () => !(await passes('a', good)));
  });
});

describe.runIf(kernel)('a broker with network threads', () => {
  let secured: Secured;
  beforeAll(async () => {
    secured = await startSecured('klamm', startKlamm, {
      env: { KLAMM_THREADS: 'always' },
      settings: { 'log.retention.check.interval.ms': 100, 'log.initial.task.delay.ms': 0 },
    });
  });
  afterAll(() => secured?.broker.close());

  test("holds each batch to the topic's rules of now, whatever its thread was told", async () => {
    const { broker } = secured;
    await broker.createTopic('ruled');
    const codeOf = async (batch: Buffer) => (await broker.produce('ruled', batch)).errorCode;
    const keyless = batchOf('~=v', Date.now());
    for (let count = 0; count < 3; count++) expect(await codeOf(keyless)).toBe(ErrorCode.NONE);
    expect(await codeOf(Buffer.from(keyless).fill(1, At.crc, At.crc + 4))).toBe(ErrorCode.CORRUPT_MESSAGE);
    await broker.configure('ruled', { 'cleanup.policy': 'compact' });
    expect(await codeOf(keyless)).toBe(ErrorCode.INVALID_RECORD);
    const unstamped = patched(batchOf('k=v', 1234), (copy) => copy.writeBigInt64BE(-1n, At.maxTimestamp));
    expect(await codeOf(unstamped)).toBe(ErrorCode.NONE);
    const last = (await fetchAllBatches(broker, 'ruled'))[3];
    expect([readHeader(last, 0).maxTimestamp, hasValidChecksum(last)]).toEqual([1234, true]);
  });

  test('knows users over TLS by certificate and by password, and holds them to the ACLs of now', async () => {
    const { broker, pki } = secured;
    await broker.createTopic('guarded');
    const [byCertificate, byPassword] = [
      await secured.reach('MUTUAL', pki.issue({ CN: 'carol' })),
      await secured.reach('SASL_SSL'),
    ];
    await authenticate(byPassword, { mechanism: 'PLAIN', user: 'alice', password: PASSWORD });
    for (const [user, client] of [
      ['CN=carol', byCertificate],
      ['alice', byPassword],
    ] as const) {
      const write = async () => {
        const { responses } = await client.send(Produce, 9, produceBody('guarded', batchOfSize(300_000)));
        return responses[0].partitionResponses[0].errorCode;
      };
      await grant(broker, [aclOf(user, 'Write Topic guarded')]);
      expect([await write(), await write()]).toEqual([ErrorCode.NONE, ErrorCode.NONE]);
      await grant(broker, [aclOf(user, 'deny Write Topic guarded')]);
      expect(await write()).toBe(ErrorCode.TOPIC_AUTHORIZATION_FAILED);
    }
    expect(await broker.endOffset('guarded')).toBe(4);
  });

  test('finishes a response to a slow reader whose segments are deleted meanwhile', async () => {
    const { broker } = secured;
    await broker.createTopic('fleeting');
    await broker.configure('fleeting', { 'retention.ms': -1, 'file.delete.delay.ms': 0 });
    for (let count = 0; count < 30; count++) await broker.append('fleeting', batchOfSize(900_000));
    const stored = Buffer.concat(await fetchAllBatches(broker, 'fleeting'));
    const socket = connect(broker.port, broker.host);
    onTestFinished(() => void socket.destroy());
    socket.write(encodeRequest(Fetch, 12, fetchBody('fleeting', 0, { maxBytes: 50 << 20 }), 1));
    await once(socket, 'readable');
    await broker.configure('fleeting', { 'retention.ms': 1, 'file.delete.delay.ms': 0 });
    const isLeft = (name: string) => name.startsWith(`${'0'.repeat(20)}.log`);
    await until('the deletion', () => !readdirSync(`${broker.directory}/fleeting-0`).some(isLeft));
    expect((await buffer(socket.end())).includes(stored)).toBe(true);
  });

  test('stops cleanly with clients on its threads', async () => {
    const { broker } = secured;
    await secured.reach('SSL');
    expect(await broker.stop()).toBe(0);
    expect(broker.output()).toContain('Started a network thread. 2 of at most 2 run.');
    expect(broker.output()).not.toContain('"level":"error"');
  });
});

test.runIf(kernel)('with network threads, Klamm answers produces and fetches as Kafka did', async () => {
  const groups = ['compression', 'connections', 'fetch', 'produce', 'produce-faults'];
  const klamm = await startKlamm({ settings: SCENARIO_CONFIGS, env: { KLAMM_THREADS: 'always' } });
  const scenarios = Object.assign({}, ...groups.map((group) => GROUPS[group]));
  const outcomes = await runScenarios(klamm, scenarios).finally(() => klamm.close());
  for (const group of groups) {
    for (const name of Object.keys(GROUPS[group]))
      expect(outcomes.get(name), name).toEqual({ failures: [], transcript: readPinned(group, name) });
  }
});

test('a broker that cannot have network threads says so', async () => {
  const broker = await startKlamm({ portable: true, settings: { 'num.network.threads': 3 } });
  onTestFinished(() => broker.close());
  expect(broker.output()).toContain('num.network.threads has no effect here: it needs Linux and the koffi package');
});

test('a broker has no network threads by default', () => {
  vi.stubEnv('KLAMM_THREADS', '');
  onTestFinished(() => void vi.unstubAllEnvs());
  const machine = { network: { threads: { entry: new URL('file:///network-thread.cjs') } } };
  expect(placementFor({ config: { networkThreads: null }, machine } as never, () => [])).toBeUndefined();
});
