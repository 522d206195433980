// Previews on three real brokers, whose groups and leaders lie on different ones.
import { expect, onTestFinished, test } from 'vitest';
import { HOUR } from '../reports/clinic.ts';
import { QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

test("every broker's preview names a group that one coordinates, and klamm release adds up the leaders", async () => {
  const settings = { ...QUICK_CLUSTER, 'offsets.topic.num.partitions': 1, 'log.retention.check.interval.ms': 1000 };
  const cluster = await startCluster({ brokers: 3, settings });
  onTestFinished(() => cluster.close());
  const ids = [1, 2, 3];
  const klamm = (id: number, ...words: string[]) =>
    outputOf(runKlamm(...words, '--bootstrap-server', cluster.broker(id).address));
  await cluster.createTopic('t', { assignment: ids.map((id) => [id, ...ids.filter((each) => each !== id)]) });
  for (const id of ids) await cluster.broker(id).append('t', batchOf('a=1 b=2 c=3', Date.now() - 2 * HOUR), id - 1);
  await klamm(
    1,
    'consumer-groups',
    '--reset-offsets',
    '--group',
    'billing',
    '--topic',
    't',
    '--to-offset',
    '1',
    '--execute',
  );

  for (const id of ids) {
    const preview = await klamm(id, 'explain', 't', '--set', 'retention.ms=1h');
    expect(preview).toContain('Group billing would lose 6 unread records, in partitions 0, 1 and 2.');
  }
  await klamm(1, 'configs', '--alter', '--broker-defaults', '--add-config', 'klamm.deletion.hold=true');
  await klamm(1, 'configs', '--alter', '--topic', 't', '--add-config', `klamm.retention.max.ms=${HOUR}`);
  await expect
    .poll(() => klamm(2, 'release'), { timeout: 30_000 })
    .toMatch(/^t +delete +7d +- +1h +9 records .*^t: Group billing would lose 6 unread records/ms);
  await klamm(2, 'release', '--execute');
  for (const id of ids)
    await until('the deletion', async () => (await cluster.broker(id).startOffset('t', id - 1)) === 3);
}, 120_000);
