// One run of the fault test: the faults of a schedule, dealt to a cluster under load.

import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../support/broker-process.ts';
import { seededRandom } from '../support/random.ts';
import { until } from '../support/until.ts';
import type { BackupLoop } from './backups.ts';
import { FAULTS } from './faults.ts';
import { baseOffsetOf, segmentsOf } from './replicas.ts';
import type { Round } from './schedule.ts';
import { PATIENT, type Stage, type StageOptions, underLoad, type Verdict } from './stage.ts';

const ROUNDS_BETWEEN_BACKUPS = 12;

export interface RunOptions extends StageOptions {
  rounds: Round[];
  backups?: BackupLoop | undefined;
  report(line: string): void;
}

export async function runFaults({ rounds, report, backups, ...options }: RunOptions): Promise<Verdict> {
  const deal = async (stage: Stage) => {
    const { cluster, load, tiering, expectRunning } = stage;
    const backup = join(options.dir, 'etcd.db');
    const takeBackup = () => cluster.etcd.ctl('snapshot', 'save', backup);
    // So the first backup does not know that `toggled` has a remote part.
    await takeBackup();
    await tiering.toggle();
    // Even a short run then meets closed segments, and records that only the store has.
    const isRemote = (broker: BrokerProcess) => baseOffsetOf(segmentsOf(broker, 'toggled-0')[0]) > 0;
    await until('a segment to leave every disk', () => cluster.brokers.every(isRemote), PATIENT);
    for (const [index, { partition, faults, startsInSync }] of rounds.entries()) {
      if ((index + 1) % ROUNDS_BETWEEN_BACKUPS === 0) await takeBackup();
      if (startsInSync) await cluster.untilInSync();
      const leaderId = cluster.brokers.indexOf(await cluster.leaderOf('plain', partition)) + 1;
      const random = seededRandom(options.seed * rounds.length + index);
      const inflictions = faults.map(async ({ kind, afterMs, lastsMs }, at) => {
        const nodeId = ((leaderId - 1 + at) % cluster.brokers.length) + 1;
        await sleep(afterMs);
        report(`${kind} (broker ${nodeId}, ${lastsMs} ms)`);
        await FAULTS[kind]({ ...stage, nodeId, lastsMs, random, backup, report });
      });
      await Promise.all(inflictions);
      report('  undone');
      report(`  the clients get on, last with ${await load.untilWorking().finally(expectRunning)}`);
    }
  };
  const { history, violations } = await underLoad(
    options,
    (stage) => backups?.during(stage, report, () => deal(stage)) ?? deal(stage),
  );
  return { history, violations: [...violations, ...((await backups?.check(history)) ?? [])] };
}
