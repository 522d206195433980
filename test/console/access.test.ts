import { afterAll, beforeAll, expect, test } from 'vitest';
import { CONSOLE_ROUTES } from '../../src/http/routes.ts';
import { GroupRequests } from '../groups/requests.ts';
import { aclOf, grant, PASSWORD, type Secured, startSecured } from '../security/secured.ts';
import { startKlamm } from '../support/broker-process.ts';
import { consoleUrlOf } from '../support/browser.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { askConsole } from './serve.ts';

let secured: Secured;
let url: string;
const as = (user: string) => ({ authorization: `Basic ${btoa(`${user}:${PASSWORD}`)}` });
const ask = (user: string, name: string, query = {}) => askConsole(url, name, query, { headers: as(user) });

/** Alice may look at `shown`, and Bob may also read it, change it and see the broker's configs. */
beforeAll(async () => {
  secured = await startSecured('klamm', startKlamm, { settings: { 'offsets.topic.num.partitions': 1 } });
  const { broker } = secured;
  url = await consoleUrlOf(broker);
  for (const name of ['shown', 'hidden']) {
    await broker.createTopic(name);
    await broker.append(name, batchOf('k=v', Date.now()));
  }
  for (const name of ['shown', 'hidden']) {
    const group = await new GroupRequests(broker, `${name}-group`).ready();
    for (const topic of ['shown', 'hidden']) await group.commit(topic, 0);
  }
  const looking = [
    'Describe Cluster',
    'Describe Topic shown',
    'DescribeConfigs Topic shown',
    'Describe Group shown-group',
  ];
  const more = ['Read Topic shown', 'Alter Cluster', 'AlterConfigs Topic shown', 'DescribeConfigs Cluster'];
  await grant(broker, [
    ...looking.map((each) => aclOf('alice', each)),
    ...[...looking, ...more].map((each) => aclOf('bob', each)),
  ]);
}, 120_000);
afterAll(() => secured?.broker.close());

test('every route wants a password, and rejects another origin even with one', async () => {
  for (const { method, path } of CONSOLE_ROUTES) {
    const statusWith = async (headers = {}) => (await fetch(url + path.slice(1), { method, headers })).status;
    const foreign = { ...as('bob'), origin: 'http://elsewhere.invalid' };
    expect([path, await statusWith(), await statusWith(foreign)]).toEqual([path, 401, 403]);
  }
});

test("a wrong password from the page's own script gets no challenge, behind which it would hang", async () => {
  const challengeOf = async (headers: Record<string, string>) => {
    const response = await fetch(`${url}api/console/pulse`, { headers });
    return [response.status, response.headers.has('www-authenticate')];
  };
  const wrong = { authorization: `Basic ${btoa('alice:former')}` };
  expect(await challengeOf({ ...wrong, 'klamm-console': '1' })).toEqual([401, false]);
  expect(await challengeOf(wrong)).toEqual([401, true]);
});

test('the page may load and call nothing but its own origin', async () => {
  const policy = (await fetch(url, { headers: as('alice') })).headers.get('content-security-policy');
  expect(policy).toMatch(/^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  expect(policy).not.toMatch(/unsafe|\*/);
});

test('topics and groups that a user may not describe appear nowhere', async () => {
  const query = { topic: 'shown', id: 'shown-group', set: 'retention.ms=1' };
  for (const name of ['home', 'doctor', 'topic', 'partition', 'groups', 'group', 'preview']) {
    const text = JSON.stringify(await ask('alice', name, query));
    expect(text).not.toMatch(/hidden|"error"/);
    if (name !== 'doctor') expect(text).toContain('shown');
  }
  expect((await ask('alice', 'group', { id: 'hidden-group' })).error.code).toBe('KLAMM_UNKNOWN_GROUP');
  for (const name of ['topic', 'partition', 'segment', 'layout', 'records', 'search', 'settings', 'preview']) {
    expect((await ask('bob', name, { topic: 'hidden', at: 0 })).error.code).toBe('KLAMM_FORBIDDEN');
  }
});

test('a preview says that it cannot tell of groups that the user may not describe, and invents no offset', async () => {
  const set = ['klamm.retention.max.ms=1000', 'klamm.retention.groups=hidden-group'];
  const query = new URLSearchParams([['topic', 'shown'], ...set.map((each) => ['set', each])]);
  const preview = async () => (await fetch(`${url}api/console/preview?${query}`, { headers: as('alice') })).json();
  const { change, topic } = await until('the record to be old', async () =>
    [await preview()].find((each) => each.change.deletedRecords === 1),
  );
  expect(change.losses.map(({ group }) => group)).toEqual(['shown-group']);
  expect(change.waiting).toMatch(/^You may not describe "hidden-group".*More may go/);
  expect(topic.caveats).toContain('Groups that you may not describe could lose records too.');
});

test('records and batches need Read', async () => {
  expect((await ask('alice', 'records', { topic: 'shown' })).error.message).toContain('needs Read on the topic shown');
  expect((await ask('alice', 'search', { topic: 'shown', at: 0 })).error.message).toContain('needs Read');
  expect((await ask('alice', 'segment', { topic: 'shown' })).batches).toEqual([]);
  expect((await ask('bob', 'records', { topic: 'shown' })).records).toHaveLength(1);
  expect((await ask('bob', 'segment', { topic: 'shown' })).batches).toHaveLength(1);
});

test("the broker's configs need DescribeConfigs, and hold no secret", async () => {
  expect((await ask('alice', 'settings')).error.code).toBe('KLAMM_FORBIDDEN');
  const { settings } = await ask('bob', 'settings');
  expect(settings.find(({ name }) => name.endsWith('.sasl.jaas.config'))).toMatchObject({ meaning: 'hidden' });
  expect(JSON.stringify(settings)).not.toContain(PASSWORD);
});

test('a change needs AlterConfigs on its topic', async () => {
  const change = async (user: string, topic: string) => {
    const body = JSON.stringify({ topic, set: ['retention.ms=3d'] });
    const { error } = await askConsole(url, 'settings', {}, { method: 'POST', headers: as(user), body });
    return [error?.code, (await secured.broker.configsOf(topic))['retention.ms']];
  };
  expect(await change('alice', 'shown')).toEqual(['KLAMM_FORBIDDEN', '604800000']);
  expect(await change('bob', 'hidden')).toEqual(['KLAMM_FORBIDDEN', '604800000']);
  expect(await change('bob', 'shown')).toEqual([undefined, '259200000']);
});
