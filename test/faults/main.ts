// The fault test as a program, since it has to run in a network namespace of its own.

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { spawnChild } from '../support/leftovers.ts';
import { BACKUP_STORES, BackupLoop } from './backups.ts';
import { buildMutant } from './mutant.ts';
import { Network, UNSHARE, whyNoNetwork } from './network.ts';
import { runFaults } from './run.ts';
import { FAULT_KINDS, type FaultKind, NAMESPACE_KINDS, planRounds } from './schedule.ts';

const MAX_SHOWN_OF_A_KIND = 5;

function parseCount(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number.');
}

const options = new Command('npm run test:faults --')
  .description('Runs three brokers under load through faults, and checks what the clients saw.')
  .option('--faults <n>', 'how many', parseCount, 200)
  .option('--seed <n>', 'chooses the faults and their times', parseCount, 1)
  .addOption(new Option('--kinds <kinds...>', 'only these').choices(FAULT_KINDS))
  .addOption(
    new Option('--backups <store>', 'take backups all along, and then restore and check each').choices(BACKUP_STORES),
  )
  .option('--mutant', 'with brokers that acknowledge before they replicate, which has to fail')
  .option('--keep', "keep the history, the logs and the brokers' files, as after a failure")
  .addOption(new Option('--unshared').hideHelp())
  .parse()
  .opts<{
    faults: number;
    seed: number;
    kinds?: FaultKind[];
    backups?: (typeof BACKUP_STORES)[number];
    mutant?: true;
    keep?: true;
    unshared?: true;
  }>();

const report = (line: string) => console.log(`${new Date().toISOString().slice(11, 23)} ${line}`);

async function run(network: Network | undefined): Promise<number> {
  const { seed, faults } = options;
  const kinds = (options.kinds ?? FAULT_KINDS).filter(
    (kind) => network || !NAMESPACE_KINDS.some((one) => one === kind),
  );
  if (kinds.length === 0) throw new Error('None of these faults can be had without namespaces');
  const dir = mkdtempSync(join(tmpdir(), 'klamm-faults-'));
  let keeps = true;
  const backups = options.backups && (await BackupLoop.open(dir, options.backups));
  try {
    const program = options.mutant && buildMutant();
    const rounds = planRounds(seed, faults, kinds);
    const { history, violations } = await runFaults({ seed, rounds, network, program, dir, report, backups });
    const counts = ['ack', 'committed', 'aborted', 'copied', 'deleted', 'tombstone', 'read'].map((kind) =>
      history.count(kind),
    );
    console.log(
      'Seed %d, %d faults: %d records acknowledged, %d commits, %d aborts, %d copying transactions, %d deletions, %d tombstones, %d records read.',
      seed,
      faults,
      ...counts,
    );
    if (backups)
      console.log(`${backups.taken.length} backups restored and checked. ${backups.failureCount} more gave up.`);
    for (const kind of new Set(violations.map((violation) => violation.kind))) {
      const own = violations.filter((violation) => violation.kind === kind);
      console.log(`${own.length} ${kind}:`);
      for (const { detail } of own.slice(0, MAX_SHOWN_OF_A_KIND)) console.log(`  ${detail}`);
    }
    console.log(`${violations.length} violations.`);
    keeps = options.keep ?? (violations.length > 0 && !options.mutant);
    return violations.length > 0 ? 1 : 0;
  } finally {
    await backups?.close();
    if (keeps) console.log(`The history, the logs and the brokers' files are in ${dir}.`);
    else rmSync(dir, { recursive: true });
  }
}

if (options.unshared) process.exit(await run(await Network.build(3)));
const obstacle = whyNoNetwork();
if (obstacle) {
  console.log(
    `No links are cut and no disks filled in this run, since namespaces or nftables are not to be had: ${obstacle}`,
  );
  process.exit(await run(undefined));
}
const again = [...UNSHARE, process.execPath, ...process.execArgv, ...process.argv.slice(1), '--unshared'];
process.exit((await spawnChild(again, { stdio: 'inherit' }).exited) ?? 1);
