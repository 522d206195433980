// A source that serves only the request versions of Kafka 2.1: Klamm, behind a proxy that holds its clients to them.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { encodeAfter } from '../../src/protocol/codec.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { splitFrames } from '../support/frames.ts';
import { commit } from '../support/metrics.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { committedOffset, mirrorJson, untilCopied } from './support.ts';

/** By key: Fetch, ListOffsets, Metadata, OffsetFetch, FindCoordinator, ListGroups, DescribeAcls and DescribeConfigs. */
const MAX_VERSIONS: Record<number, number> = { 1: 10, 2: 4, 3: 7, 9: 5, 10: 2, 16: 2, 29: 1, 32: 2 };
const SMALL = { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1 };

function framed(bytes: Buffer) {
  const size = Buffer.alloc(4);
  size.writeInt32BE(bytes.length);
  return Buffer.concat([size, bytes]);
}

test("records, configs and offsets follow a source that has only Kafka 2.1's requests", async () => {
  const apiKeys = Object.entries(MAX_VERSIONS).map(([key, maxVersion]) => ({
    apiKey: +key,
    minVersion: 0,
    maxVersion,
  }));
  const tooNew: string[] = [];
  const proxy = createServer((client) => {
    const upstream = connect(source.port, HOST);
    upstream.on('error', () => client.destroy()).pipe(client);
    client.on('error', () => {}).on('close', () => upstream.destroy());
    const onRequest = (frame: Buffer) => {
      const [key, version] = [frame.readInt16BE(0), frame.readInt16BE(2)];
      if (key === ApiVersions.key && version === 0) {
        const body = encodeAfter(0, ApiVersions.response, 0, { apiKeys }).subarray(2);
        client.write(framed(Buffer.concat([frame.subarray(4, 8), body])));
      } else if (version <= MAX_VERSIONS[key]) upstream.write(framed(frame));
      else tooNew.push(`version ${version} of key ${key}`);
    };
    client.on('data', splitFrames(onRequest));
  }).listen(0, HOST);
  onTestFinished(() => void proxy.close());
  await once(proxy, 'listening');
  const address = `${HOST}:${(proxy.address() as AddressInfo).port}`;
  const source = await startKlamm({ settings: { ...SMALL, 'advertised.listeners': `PLAINTEXT://${address}` } });
  onTestFinished(() => source.close());
  const copy = await startKlamm({ settings: SMALL });
  onTestFinished(() => copy.close());

  await source.createTopic('t', { 'retention.ms': 86_400_000 });
  await source.append('t', batchOf('a=1 b=2 c=3', Date.now()));
  const producer = await TransactionalProducer.start(source, 'x', 'older');
  await producer.write('t', 'd=4', { timestamp: Date.now() });
  await producer.end('commit');
  await source.deleteRecords('t', 1);
  await commit(source, 'g', 't', 2);

  await mirrorJson(copy, '--create', '--name', 'old', '--source', address);
  await mirrorJson(copy, '--stop', '--name', 'old');
  await untilCopied(source, copy, 't');
  expect(await copy.configsOf('t')).toMatchObject({ 'retention.ms': '86400000' });
  expect(await committedOffset(copy, 'g', 't')).toBe(2);
  expect(tooNew).toEqual([]);
});
