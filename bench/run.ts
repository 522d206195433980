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

export async function runGroup(group: Group, plan: Plan, table: Table): Promise<void> {
  const { kinds, scale, nodeFlags } = plan;
  const runsOf = (line: Line) => plan.runs ?? line.runs ?? DEFAULT_RUNS;
  const nameOf = (line: Line) => `${group.name}:${line.name}`;
  const sharing = group.lines.filter((line) => !line.ownBroker);

  async function measureSharing(contenders: readonly Contender[]) {
    for (let run = 0; run < Math.max(...sharing.map(runsOf)); run++) {
      for (const line of sharing.filter((one) => run < runsOf(one))) {
        const taking = contenders.filter(({ lines }) => lines.includes(line));
        for (const { column, measure } of inTurn(taking, run)) {
          await record(table, nameOf(line), column, within(MAX_MINUTES.warmed, measure(line, scale)));
        }
      }
    }
  }

  try {
    await withContenders({ ...group, lines: sharing }, plan, measureSharing);
    for (const line of group.lines) {
      for (let run = 0; line.ownBroker && run < runsOf(line); run++) {
        const options = { settings: { ...line.ownBroker(scale), ...plan.overrides }, nodeFlags };
        const chosen = kinds.filter((kind) => kind === (line.only ?? kind));
        for (const kind of inTurn(chosen, run)) {
          await withBroker(kind, options, (broker) =>
            record(table, nameOf(line), kind, within(MAX_MINUTES.own, line.measure(broker, scale))),
          );
        }
      }
    }
  } finally {
    await group.finish?.();
  }
}
