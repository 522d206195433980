import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type AddressInfo, createConnection, createServer } from 'node:net';
import { networkInterfaces } from 'node:os';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/network/outbound-connection.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { encodeRequest } from '../../src/protocol/header.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { Pki, portOf, reach } from '../security/secured.ts';
import { HOST, type KlammOptions, startKlamm, withFileLimit } from '../support/broker-process.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize, fetchAllBatches, payloadOf } from '../support/wire-batches.ts';
import { kernel, patterned } from './connection-support.ts';

const hasIpv6 = Object.values(networkInterfaces()).some((all) => all?.some(({ address }) => address === '::1'));

async function started(options?: KlammOptions) {
  const broker = await startKlamm(options);
  onTestFinished(() => broker.close());
  return broker;
}

async function advertisedAt(host: string, port: number) {
  const client = await connect({ host, port });
  const { brokers } = await client.send(Metadata, 12, { topics: [] }).finally(() => client.close());
  return `${brokers[0].host}:${brokers[0].port}`;
}

test('takes localhost to be both loopback addresses, and advertises the port that it was given', async () => {
  const { port } = await started({ settings: { listeners: 'PLAINTEXT://localhost:0' } });
  for (const host of hasIpv6 ? [HOST, '::1'] : [HOST]) expect(await advertisedAt(host, port)).toBe(`localhost:${port}`);
});

test('advertises to each client the listener that it came in on', async () => {
  const broker = await started({
    settings: {
      listeners: `INNER://${HOST}:0,OUTER://${HOST}:0`,
      'advertised.listeners': 'OUTER://broker.invalid:1234',
      'listener.security.protocol.map': 'INNER:PLAINTEXT,OUTER:PLAINTEXT',
    },
  });
  const outer = JSON.parse(/^.*"listener":"OUTER".*$/m.exec(broker.output())?.[0] ?? '');
  expect(await advertisedAt(HOST, broker.port)).toBe(broker.address);
  expect(await advertisedAt(HOST, outer.port)).toBe('broker.invalid:1234');
});

test('exits with a reason if its port is taken', async () => {
  const rival = createServer().listen(0, HOST);
  onTestFinished(() => void rival.close());
  await once(rival, 'listening');
  const listeners = `PLAINTEXT://${HOST}:${(rival.address() as AddressInfo).port}`;
  const reason = `KLAMM_CANNOT_LISTEN: Cannot listen on ${listeners}. Another program has that port.`;
  await expect(started({ settings: { listeners } })).rejects.toThrow(reason);
});

test('rejects connections that would take the descriptors of its logs, and accepts again when some close', async () => {
  const broker = await started({ wrapper: withFileLimit(200) });
  const clients = [];
  for (let count = 0; count < 250; count++) clients.push(await broker.connect());
  const outcomes = await Promise.allSettled(clients.map((client) => client.send(ApiVersions, 0, {})));
  expect(outcomes.filter(({ status }) => status === 'fulfilled')).toHaveLength(35);
  expect(broker.output().match(/New connections are being rejected/g)).toHaveLength(1);
  await broker.createTopic('t', {}, 20);
  for (let partition = 0; partition < 20; partition++) await broker.append('t', batchOf('a=1'), partition);
  for (const client of clients) client.close();
  expect(await until('room', () => advertisedAt(HOST, broker.port).catch(() => ''))).toBe(broker.address);
});

const SMALL_BUFFERS = { 'socket.send.buffer.bytes': 8192, 'socket.receive.buffer.bytes': 8192 };

test.runIf(kernel)("holds no more for a reader than socket.send.buffer.bytes, by the kernel's count", async () => {
  const broker = await started({ settings: SMALL_BUFFERS });
  expect(broker.output()).not.toContain('no effect');
  await broker.createTopic('t');
  for (let count = 0; count < 4; count++) await broker.append('t', batchOfSize(1_000_000));
  const reader = createConnection(broker.port, HOST).pause();
  onTestFinished(() => void reader.destroy());
  reader.on('error', () => {}).write(encodeRequest(Fetch, 12, fetchBody('t', 0, { maxBytes: 1 << 24 }), 1));
  const hex = (port = 0) => port.toString(16).toUpperCase().padStart(4, '0');
  const unsentBytes = () => {
    const row = new RegExp(`:${hex(broker.port)} \\w+:${hex(reader.localPort)} \\w+ (\\w+):`);
    return Number.parseInt(row.exec(readFileSync('/proc/self/net/tcp', 'latin1'))?.[1] ?? '0', 16);
  };
  await until('the response to begin', unsentBytes);
  await broker.endOffset('t');
  expect(unsentBytes()).toBeLessThan(200_000);
});

test('copies the slices of a response that spans more files than it may keep open', async () => {
  const broker = await started({ wrapper: withFileLimit(200), settings: SMALL_BUFFERS });
  const partitions = Array.from({ length: 220 }, (_, partition) => ({ partition, partitionMaxBytes: 1 << 20 }));
  const batches = partitions.map(({ partition }) => batchOfSize(40_000 + partition));
  await broker.createTopic('t', {}, partitions.length);
  for (const [partition, batch] of batches.entries()) await broker.append('t', batch, partition);
  const { responses } = await broker.send(Fetch, 12, { topics: [{ topic: 't', partitions }] });
  const isSame = responses[0].partitions.map(
    ({ records }, at) => records && payloadOf(records).equals(payloadOf(batches[at])),
  );
  expect(isSame).toEqual(partitions.map(() => true));
});

test('stores large batches unchanged that several clients send at once over TLS', async () => {
  const pki = new Pki();
  const broker = await started({ moreListeners: [`SSL://${HOST}:0`], settings: pki.settings });
  await broker.createTopic('large', {}, 3);
  const writes = [0, 1, 2].map(async (partition) => {
    const client = await reach(portOf(broker, 'SSL'), pki.tlsFor());
    const sizes = [900_000, 10, 20_000, 40_000, 700_000, 100, 300_000];
    const batches = sizes.map((size, at) => batchOf(`k=${patterned(size / 2, 10 * partition + at).toString('hex')}`));
    // The fetch holds the connection, so that reading pauses behind it.
    const waiting = client.send(Fetch, 12, fetchBody('large', 0, { partition, maxWaitMs: 100 }));
    await Promise.all([
      waiting,
      ...batches.map((batch) => client.send(Produce, 9, produceBody('large', batch, { partition }))),
    ]);
    client.close();
    const stored = await fetchAllBatches(broker, 'large', partition);
    expect(stored.map((batch, at) => payloadOf(batch).equals(payloadOf(batches[at])))).toEqual(sizes.map(() => true));
  });
  await Promise.all(writes);
});

test('says so where it cannot size the buffers', async () => {
  const broker = await started({ settings: SMALL_BUFFERS, portable: true });
  for (const name of Object.keys(SMALL_BUFFERS)) expect(broker.output()).toContain(`${name} has no effect here`);
});

test('has no coordinator for an unknown type of key', async () => {
  const { coordinators } = await (await started()).send(FindCoordinator, 6, { keyType: 3, coordinatorKeys: ['a'] });
  expect(coordinators).toMatchObject([{ key: 'a', errorCode: ErrorCode.INVALID_REQUEST, nodeId: -1 }]);
});
