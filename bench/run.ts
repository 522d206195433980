import type { Settings } from '../test/support/broker-requests.ts';
import { type Kind, withBroker } from './brokers.ts';
import { type Contender, withContenders } from './contenders.ts';
import type { Figure, Group, Line } from './line.ts';
import type { Column, Table } from './table.ts';
import { formatNumber } from './units.ts';

export const DEFAULT_RUNS = 5;
/** These only turn a hang into a failure. */
const MAX_MINUTES = { warmed: 10, own: 60 };

export interface Plan {
  kinds: readonly Kind[];
  scale: number;
  runs: number | undefined;
  overrides: Settings;
  nodeFlags: string | undefined;
}

/** The first place goes round, so that the machine's drift falls on all alike. */
const inTurn = <T>(all: readonly T[], run: number) => all.map((_, at) => all[(at + run) % all.length]);

function within<T>(minutes: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`It has not ended after ${minutes} minutes`)), minutes * 60_000);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Puts one run's figures in the table, and shows them as progress. */
export async function record(table: Table, name: string, column: Column, measuring: Promise<Figure[]>) {
  const label = `${name} on ${column}`;
  const figures = await measuring.catch((cause) => {
    throw new Error(`${label} failed`, { cause });
  });
  for (const figure of figures) table.add(column, figure);
  console.error(`${label}: ${figures.map(({ value, unit }) => `${formatNumber(value)} ${unit}`).join(', ')}`);
}

const nameOf = (group: Group, line: Line) => `${group.name}:${line.name}`;
const runsOf = (line: Line, plan: Plan) => plan.runs ?? line.runs ?? DEFAULT_RUNS;

export async function measureInTurns(group: Group, contenders: readonly Contender[], plan: Plan, table: Table) {
  for (let run = 0; group.lines.some((line) => run < runsOf(line, plan)); run++) {
    for (const line of group.lines.filter((one) => run < runsOf(one, plan))) {
      const taking = contenders.filter(({ lines }) => lines.includes(line));
      for (const { column, measure } of inTurn(taking, run)) {
        await record(table, nameOf(group, line), column, within(MAX_MINUTES.warmed, measure(line, plan.scale)));
      }
    }
  }
}

export async function runGroup(group: Group, plan: Plan, table: Table): Promise<void> {
  const { kinds, scale, nodeFlags } = plan;
  const sharing = { ...group, lines: group.lines.filter((line) => !line.ownBroker) };
  try {
    await withContenders(sharing, plan, (contenders) => measureInTurns(sharing, contenders, plan, table));
    for (const line of group.lines) {
      for (let run = 0; line.ownBroker && run < runsOf(line, plan); run++) {
        const options = { settings: { ...line.ownBroker(scale), ...plan.overrides }, nodeFlags };
        const chosen = kinds.filter((kind) => kind === (line.only ?? kind));
        for (const kind of inTurn(chosen, run)) {
          await withBroker(kind, options, (broker) =>
            record(table, nameOf(group, line), kind, within(MAX_MINUTES.own, line.measure(broker, scale))),
          );
        }
      }
    }
  } finally {
    await group.finish?.();
  }
}
