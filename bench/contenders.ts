// The warmed servers that a group's lines share.
import { withBareServer } from './bare/process.ts';
import { type Kind, withBroker } from './brokers.ts';
import type { Figure, Group, Line, Measurement } from './line.ts';
import type { Server } from './load/server.ts';
import { warmWithSmallRequests } from './load/warm-up.ts';
import type { Plan } from './run.ts';
import type { Column } from './table.ts';
import { PROMPT_DELETES } from './topics.ts';

const WARM_UP_SECONDS = 10;
const WARM_UP_SCALE = 0.25;
/** It has a few dozen lines of code to compile. */
const BARE_WARM_UP_SHARE = 0.25;

export interface Contender {
  column: Column;
  /** Those in which it takes a turn. */
  lines: readonly Line[];
  measure(line: Line, scale: number): Promise<Figure[]>;
}

type Use = (contenders: readonly Contender[]) => Promise<void>;

/** After the small requests the lines run, and are not counted. */
async function warmUp<S extends Server>(server: S, all: Measurement<S>[], seconds: number, scale: number, share = 1) {
  for (const prepare of new Set(all.map((one) => one.prepare))) await prepare?.(server, scale);
  await warmWithSmallRequests(server, scale * share);
  const deadlineMs = performance.now() + 1000 * seconds * scale * share;
  do {
    for (const one of all) await one.measure(server, WARM_UP_SCALE * scale);
  } while (performance.now() < deadlineMs);
}

/** Starts and warms each server that some line needs, one after another, and lends them all. */
export function withContenders(group: Group, { kinds, scale, overrides, nodeFlags }: Plan, use: Use): Promise<void> {
  const { warmUpSeconds = WARM_UP_SECONDS, isDurable } = group;

  /** Gives a `Use` that adds a broker before it goes on to `next`. */
  function addingBroker(kind: Kind, lines: Line[], next: Use, portable = false): Use {
    if (!kinds.includes(kind) || lines.length === 0) return next;
    return async (earlier) => {
      const own = await group.brokerOptions?.();
      const settings = { ...PROMPT_DELETES, ...group.settings, ...own?.settings, ...overrides };
      return withBroker(kind, { ...own, settings, nodeFlags, portable, isDurable }, async (broker) => {
        console.error(`${group.name}: warming up ${kind}${portable ? ', portable' : ''}`);
        await group.prepare?.(broker, scale);
        await warmUp(broker, lines, (warmUpSeconds * lines.length) / group.lines.length, scale);
        await next([...earlier, { column: kind, lines, measure: (line, size) => line.measure(broker, size) }]);
      });
    };
  }

  function addingBareServer(next: Use): Use {
    const lines = group.lines.filter(({ limit }) => limit);
    const limits = lines.flatMap(({ limit }) => limit ?? []);
    if (lines.length === 0) return next;
    return (earlier) =>
      withBareServer(async (server) => {
        console.error(`${group.name}: warming up the bare server`);
        await warmUp(server, limits, warmUpSeconds, scale, BARE_WARM_UP_SHARE);
        const measure: Contender['measure'] = (line, size) => limits[lines.indexOf(line)].measure(server, size);
        await next([...earlier, { column: 'limit', lines, measure }]);
      });
  }

  const tuned = group.lines.filter(({ isPortable }) => !isPortable);
  const portable = group.lines.filter(({ isPortable }) => isPortable);
  const afterKafka = addingBroker('klamm', tuned, addingBroker('klamm', portable, addingBareServer(use), true));
  return addingBroker(
    'kafka',
    group.lines.filter(({ only }) => only !== 'klamm'),
    afterKafka,
  )([]);
}
