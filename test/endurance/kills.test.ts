import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished, test } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { BrokerRequests } from '../support/broker-requests.ts';
import { seededRandom } from '../support/random.ts';
import { Ledger } from './ledger.ts';
import { Changes, Commits, Transactions } from './promises.ts';

const KILLS = Number(process.env.KLAMM_KILLS ?? 4);
const SMALL = { 'internal.segment.bytes': 300_000, 'file.delete.delay.ms': 0 };
const CONFIGS = {
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 50,
  'log.flush.offset.checkpoint.interval.ms': 100,
  'log.cleaner.backoff.ms': 50,
  'log.segment.delete.delay.ms': 0,
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
};
/** What recovery says of an interrupted write or deletion. */
const AFTERMATH = /what was cut is in|is not served\. No topic has its id|unfinished change|A batch was rejected/;

/** Requests on a connection of their own. */
async function requestsTo(broker: BrokerProcess): Promise<BrokerRequests> {
  const client = await broker.connect();
  return new (class extends BrokerRequests {
    kind = 'klamm' as const;
    client = client;
  })();
}

function expectNoComplaints(broker: BrokerProcess): void {
  const lines = broker.output().split('\n');
  assert.deepEqual(
    lines.filter((line) => /"level":"(warn|error)"/.test(line) && !AFTERMATH.test(line)),
    [],
  );
}

test(`${KILLS} kills under load lose nothing that was acknowledged`, { timeout: 120_000 * KILLS }, async () => {
  const random = seededRandom(Number(process.env.KLAMM_SEED ?? 0));
  const broker = await startKlamm({ settings: CONFIGS });
  onTestFinished(() => broker.close(), 120_000);
  const ledgers = [
    new Ledger('plain', SMALL, random),
    new Ledger('synced', { ...SMALL, 'flush.messages': 1 }, random),
    new Ledger('preallocated', { ...SMALL, preallocate: true, 'retention.bytes': 1_000_000 }, random),
    new Ledger('compacted', { ...SMALL, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 }, random),
  ];
  for (const ledger of ledgers) await ledger.create(broker);
  await broker.createTopic('pairs', { 'internal.segment.bytes': 10_000 }, 2);
  const [commits, changes, transactions] = [new Commits(), new Changes(), new Transactions()];

  let startsKilled = 0;
  for (let kills = 0; kills < KILLS; kills++) {
    let isKilled = false;
    let onAcknowledged = () => {};
    const enough = new Promise<void>((resolve) => {
      let left = 1 + random.below(800);
      const commitsBefore = transactions.outcomes.length;
      // The first round waits until every kind of work is under way.
      const isBusy = () => kills > 0 || (transactions.outcomes.length > commitsBefore + 3 && changes.acknowledged > 0);
      onAcknowledged = () => void (--left <= 0 && isBusy() && resolve());
    });
    const load = [
      ...ledgers.map(async (ledger) => ledger.write(await broker.connect(), onAcknowledged)),
      ...[commits, changes, transactions].map(async (each) => each.write(await requestsTo(broker), random)),
    ].map((writing) =>
      writing.catch((error) => (isKilled && !(error instanceof assert.AssertionError) ? 0 : Promise.reject(error))),
    );
    await Promise.race([enough, Promise.all(load)]);
    isKilled = true;
    process.kill(broker.pid, 'SIGKILL');
    await Promise.all(load);
    await broker.kill();
    expectNoComplaints(broker);

    const startedMs = performance.now();
    await broker.start();
    if (random.chance(0.2)) {
      // Once more, at some point of the next start.
      const startMs = performance.now() - startedMs;
      await broker.kill();
      const starting = broker.start().catch(() => {});
      await sleep(startMs / 2 + random.below(startMs / 2));
      await broker.kill();
      await starting;
      startsKilled++;
      await broker.start();
    }
    for (const each of [...ledgers, commits, changes]) await each.check(broker, 'new');
  }
  for (const each of [...ledgers, transactions]) await each.check(broker, 'all');
  expectNoComplaints(broker);
  const records = ledgers.reduce((sum, ledger) => sum + ledger.acknowledgedOffset, 0);
  console.info(
    `${KILLS} kills under load and ${startsKilled} during a start: ${records} records, ${commits.acknowledged} commits, ` +
      `${transactions.outcomes.length} transactions and ${changes.acknowledged} changes of a config were checked.`,
  );
});
