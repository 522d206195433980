// Measures Klamm beside Apache Kafka. Each group's table goes to standard output, and progress to standard error.

import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { Command, InvalidArgumentError, Option } from 'commander';
import type { Settings } from '../test/support/broker-requests.ts';
import type { Kind } from './brokers.ts';
import { CLUSTER_LINES, runClusterGroup } from './cluster/run.ts';
import { DURABLE_PARTS, runDurableGroup } from './durable/run.ts';
import { backup } from './groups/backup.ts';
import { bigGroup } from './groups/big-group.ts';
import { cleaner } from './groups/cleaner.ts';
import { clients } from './groups/clients.ts';
import { commands } from './groups/commands.ts';
import { conditions } from './groups/conditions.ts';
import { webConsole } from './groups/console.ts';
import { dump } from './groups/dump.ts';
import { fetch } from './groups/fetch.ts';
import { growth } from './groups/growth.ts';
import { insight } from './groups/insight.ts';
import { latency } from './groups/latency.ts';
import { metrics } from './groups/metrics.ts';
import { mirror } from './groups/mirror.ts';
import { partitions } from './groups/partitions.ts';
import { produce } from './groups/produce.ts';
import { recovery } from './groups/recovery.ts';
import { retention } from './groups/retention.ts';
import { shapes } from './groups/shapes.ts';
import { stalls } from './groups/stalls.ts';
import { start } from './groups/start.ts';
import { testing } from './groups/testing.ts';
import { durableThreads, threads } from './groups/threads.ts';
import { tiering } from './groups/tiering.ts';
import { DEFAULT_RUNS, type Plan, runGroup } from './run.ts';
import { Table } from './table.ts';
import { formatSize } from './units.ts';

const GROUPS = [
  start,
  testing,
  produce,
  fetch,
  latency,
  shapes,
  stalls,
  conditions,
  threads,
  durableThreads,
  recovery,
  partitions,
  bigGroup,
  growth,
  metrics,
  insight,
  webConsole,
  clients,
  commands,
  cleaner,
  tiering,
  retention,
  mirror,
  backup,
  dump,
];
const QUICK_SCALE = 0.05;
const MAX_RUNS = 100;

const CLUSTER = { name: 'cluster', lines: CLUSTER_LINES };
const DURABLE = { name: 'durable', lines: DURABLE_PARTS };
const NAMED = [...GROUPS, DURABLE, CLUSTER];
const namesOf = (group: { name: string }, line: { name: string }) => [group.name, `${group.name}:${line.name}`];
const listing = NAMED.map((group) => `  ${group.lines.map((line) => namesOf(group, line)[1]).join(' ')}`).join('\n');
const withFewerRuns = GROUPS.flatMap((group) =>
  group.lines.flatMap((line) => (line.runs ? [`${namesOf(group, line)[1]} (${line.runs})`] : [])),
);
const RUNS_HELP = `runs of each line (default: ${DEFAULT_RUNS}, but fewer for ${withFewerRuns.join(', ')} and cluster (3 for loads, else 1))`;

function addName(name: string, earlier: string[] = []): string[] {
  if (NAMED.some((group) => group.lines.some((line) => namesOf(group, line).includes(name)))) {
    return [...earlier, name];
  }
  throw new InvalidArgumentError(`The lines are:\n${listing}`);
}

function parseRuns(text: string): number {
  const runs = Number(text);
  if (Number.isInteger(runs) && runs >= 1 && runs <= MAX_RUNS) return runs;
  throw new InvalidArgumentError(`Give a whole number from 1 to ${MAX_RUNS}.`);
}

function addOverride(text: string, earlier: Settings = {}): Settings {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write it as key=value.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

const program = new Command('npm run bench --')
  .description('Measures Klamm beside Apache Kafka. Needs Linux, scripts/install-interop.sh and an idle machine.')
  .argument('[names...]', 'groups, such as produce, or lines, such as produce:lz4 (default: all)', addName)
  .option('--runs <n>', RUNS_HELP, parseRuns)
  .option('--quick', 'one run at a twentieth of every size and duration: shows that it works, not how fast')
  .addOption(new Option('--only <broker>', 'leave the other out').choices(['klamm', 'kafka']))
  .option('--node-flags <flags>', 'for Klamm, as in --node-flags="--cpu-prof --cpu-prof-dir=/tmp/profiles"')
  .option('--override <key=value>', 'a broker config for both; may be repeated', addOverride)
  .addHelpText('after', `\nLines:\n${listing}`)
  .parse();
if (process.platform !== 'linux') program.error('The benchmark reads /proc, so it needs Linux.');

const options = program.opts<{ runs?: number; quick?: true; only?: Kind; nodeFlags?: string; override?: Settings }>();
const plan: Plan = {
  kinds: options.only ? [options.only] : ['kafka', 'klamm'],
  scale: options.quick ? QUICK_SCALE : 1,
  runs: options.runs ?? (options.quick && 1),
  overrides: options.override ?? {},
  nodeFlags: options.nodeFlags,
};
const isChosen = (name: string) => program.args.length === 0 || program.args.includes(name);
const minutesSince = (startMs: number) => ((performance.now() - startMs) / 60_000).toFixed(1);
const failed: string[] = [];

const chosenIn = <L extends { name: string }>(group: { name: string; lines: readonly L[] }) =>
  group.lines.filter((line) => namesOf(group, line).some(isChosen));

/** A group that fails still shows what it had measured. */
async function report(name: string, run: (table: Table) => Promise<void>) {
  const table = new Table();
  const startMs = performance.now();
  await run(table).catch((error) => {
    console.error(error);
    failed.push(name);
  });
  const took = `${minutesSince(startMs)} minutes${failed.includes(name) ? ', failed' : ''}`;
  if (!table.isEmpty) console.log(`\n## ${name} (${took})\n\n${table}`);
}

const machine = `${availableParallelism()} cores (${cpus()[0]?.model}), ${formatSize(totalmem())}, Linux ${release()}`;
console.log(`${machine}, Node ${process.versions.node}. The client shares the cores, over loopback.
A figure is the median of its runs, with their range. Above 1 under "Times better", Klamm is the better.
"Limit" is a bare Node server under the same load: it copies from socket to file, or calls sendfile, and checks nothing.
Klamm has klamm.write.caching=true, except under "durable", where "Limit" is the disk with no server.`);

for (const group of GROUPS)
  await report(group.name, (table) => runGroup({ ...group, lines: chosenIn(group) }, plan, table));
await runDurableGroup(chosenIn(DURABLE), plan, report);
await report(CLUSTER.name, (table) => runClusterGroup(chosenIn(CLUSTER), plan, table));

const words = process.argv.slice(2).map((word) => (word.includes(' ') ? `'${word}'` : word));
console.log(`\n\`npm run bench -- ${words.join(' ')}\` took ${minutesSince(0)} minutes.`);
if (failed.length > 0) console.log(`Failed, and so incomplete: ${failed.join(', ')}.`);
// A failed line may have left a socket, a timer or a process, any of which would keep Node running.
process.stdout.write('', () => process.exit(failed.length > 0 ? 1 : 0));
