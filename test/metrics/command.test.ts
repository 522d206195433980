import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import type { MetricValue } from '../../src/metrics/query.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { httpUrlOf } from '../support/metrics.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startKlamm();
  await broker.createTopic('settlements', { 'internal.segment.bytes': 100 }, 2);
  for (const word of ['a=1', 'b=2', 'c=3']) await broker.append('settlements', batchOf(word, Date.now()));
});
afterAll(() => broker.close());

describe('a name', () => {
  const ask = async (name: string) =>
    (await fetch(`${await httpUrlOf(broker)}/api/metrics?${new URLSearchParams({ name })}`)).json();
  const SEGMENTS = 'kafka.log:type=Log,name=NumLogSegments';

  it.each([
    [`${SEGMENTS},topic=settlements,partition=0`, [3]],
    ['kafka.log:partition=1,topic="settlements",name=NumLogSegments,type=Log', [1]],
    [`${SEGMENTS},topic=settlements`, [3, 1]],
    [`${SEGMENTS},topic=s*e?ts,partition=*`, [3, 1]],
    ['kafka.*:name=Log*Offset,partition=0,*', [0, 3]],
    ['kafka.server:type=BrokerTopicMetrics,name=MessagesInPerSec', [3]],
    ['kafka.server:type=BrokerTopicMetrics,name=MessagesInPerSec,*', [3, 3]],
    ['kafka_log_log_numlogsegments', [3, 1]],
    ['kafka_consumergroup_lag', []],
  ])('such as %s picks its values', async (name, values) => {
    expect(((await ask(name)) as MetricValue[]).map(({ value }) => value)).toEqual(values);
  });

  it('that is printed can be asked for again', async () => {
    const all = (await ask('*:*')) as MetricValue[];
    const beans = new Set(all.map(({ bean }) => String(bean)));
    expect(beans).toContain(`kafka.log:type=LogManager,name=LogDirectoryOffline,logDirectory="${broker.directory}"`);
    for (const bean of beans) {
      expect(new Set(((await ask(bean)) as MetricValue[]).map((value) => value.bean))).toEqual(new Set([bean]));
    }
  });

  it("of a timer gives JMX's attributes", async () => {
    const values = (await ask('kafka.network:type=RequestMetrics,name=TotalTimeMs,request=Produce')) as MetricValue[];
    expect(values.map(({ attribute }) => attribute)).toEqual([
      ...[50, 75, 95, 98, 99, 999].map((rank) => `${rank}thPercentile`),
      'Count',
    ]);
  });

  it.each([
    ['kafka.log:', 'KLAMM_BAD_VALUE'],
    ['kafka.log:type', 'KLAMM_BAD_VALUE'],
    ['kafka.log:type=Log,', 'KLAMM_BAD_VALUE'],
    ['kafka.log:type=Log,type=Log', 'KLAMM_BAD_VALUE'],
    ['kafka.log:type="Log', 'KLAMM_BAD_VALUE'],
    [`${SEGMENTS},topic=other`, 'KLAMM_UNKNOWN_METRIC'],
    [`${SEGMENTS},constructor=*`, 'KLAMM_UNKNOWN_METRIC'],
    [`${'*a'.repeat(100)}`, 'KLAMM_UNKNOWN_METRIC'],
  ])('such as %s is rejected', async (name, code) => {
    expect(await ask(name)).toMatchObject({ error: { code } });
  });
});

describe('klamm metrics', () => {
  const run = (...args: string[]) => runKlamm('metrics', '--bootstrap-server', broker.address, ...args);
  const BEAN = 'kafka.log:type=Log,name=NumLogSegments,topic=settlements,partition=0';

  it('prints a table, bare values or JSON', async () => {
    const [all, table, bare, json] = await Promise.all([run(), run(BEAN), run(BEAN, '--value'), run(BEAN, '--json')]);
    expect(all.stdout).toMatch(/^kafka_log_log_numlogsegments\{topic="settlements",partition="0"\} +3$/m);
    expect(table.stdout.split(/\s+/)).toEqual(['BEAN', 'ATTRIBUTE', 'VALUE', BEAN, 'Value', '3', '']);
    expect(bare).toEqual({ exitCode: 0, stdout: '3\n', stderr: '' });
    expect(JSON.parse(json.stdout)).toMatchObject([{ bean: BEAN, name: 'kafka_log_log_numlogsegments', value: 3 }]);
  });

  it('fails in one line for a name that matches nothing', async () => {
    const stderr = expect.stringMatching(/^KLAMM_UNKNOWN_METRIC: No metric matches nothing\..*\n$/);
    expect(await run('nothing')).toEqual({ exitCode: 1, stdout: '', stderr });
  });
});
