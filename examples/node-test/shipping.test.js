// A broker for each test: seed the input, wait for the group, and read the output.
import assert from 'node:assert/strict';
import { afterEach, beforeEach, test } from 'node:test';
import { startTestBroker } from 'klamm/testing';
import { startShipping } from './shipping.js';

let broker;
let stopShipping;
beforeEach(async () => {
  broker = await startTestBroker({ topics: ['orders', 'shipments'] });
});
afterEach(async () => {
  await stopShipping?.();
  await broker.close();
});

const order = (key, isPaid) => ({ key, value: JSON.stringify({ isPaid }) });
const shipped = async () => (await broker.read('shipments')).map(({ key }) => key);

test('only paid orders are shipped', async () => {
  stopShipping = await startShipping([broker.bootstrapServers]);
  await broker.produce('orders', [order('ada', true), order('bob', false)]);
  await broker.waitForGroup('shipping');
  assert.deepEqual(await shipped(), ['ada']);
});

test('an order that waits for more than a week is lost to retention', async () => {
  await broker.produce('orders', [order('ada', true)]);
  await broker.advanceTime('8d');
  await broker.produce('orders', [order('bob', true)]);
  stopShipping = await startShipping([broker.bootstrapServers]);
  await broker.waitForGroup('shipping');
  assert.deepEqual(await shipped(), ['bob']);
});
