import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { callForJson, findByClient, findByDirectory } from '../../src/tools/cli/broker-http.ts';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';

let brokers: [BrokerProcess, BrokerProcess];
beforeAll(async () => {
  brokers = await Promise.all([startKlamm(), startKlamm()]);
});
afterAll(() => Promise.all(brokers.map((broker) => broker.close())));

it('finds each of two brokers on a free port, by its address and by its directory', async () => {
  for (const { client, directory } of brokers) {
    const target = await findByClient(client, HOST);
    expect(await callForJson(target, '/api/broker')).toMatchObject({ directories: [directory] });
    expect({ ...(await findByDirectory(directory)), usesTls: false, bootstrapServer: undefined }).toEqual(target);
  }
});

it("is rejected by another cluster's broker", async () => {
  const [first, second] = await Promise.all(brokers.map(({ client }) => findByClient(client, HOST)));
  const crossed = { host: HOST, port: first?.port ?? 0, clusterId: second?.clusterId };
  await expect(callForJson(crossed, '/api/broker')).rejects.toMatchObject({ code: 'KLAMM_WRONG_BROKER' });
});

it('finds no broker for a copy of a directory in use', async () => {
  const copy = join(brokers[0].scratch, 'copy');
  cpSync(brokers[0].directory, copy, { recursive: true });
  expect(await findByDirectory(copy)).toBeUndefined();
});

it('says so when the broker serves no HTTP', async () => {
  const [, broker] = brokers;
  await broker.stop();
  await broker.start({ 'klamm.http.listener': 'off' });
  expect(await findByDirectory(broker.directory)).toBeUndefined();
  await expect(findByClient(broker.client, HOST)).rejects.toThrow('klamm.http.listener=off');
});
