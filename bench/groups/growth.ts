import { connections } from '../growth/connections.ts';
import type { Dimension } from '../growth/dimension.ts';
import { groups } from '../growth/groups.ts';
import { keys } from '../growth/keys.ts';
import { partitions } from '../growth/partitions.ts';
import { producers } from '../growth/producers.ts';
import { addedMbIn, FACTOR, quotientOf, type Run, reportOf, timesIn } from '../growth/report.ts';
import { segments } from '../growth/segments.ts';
import type { Group, Line } from '../line.ts';
import { PROMPT_DELETES } from '../topics.ts';
import { memoryMb } from '../usage.ts';

const runsOf = new Map<Dimension, Run[]>();

/** One broker is measured at the usual size, grows, and is measured again. */
function lineOf(dimension: Dimension): Line {
  return {
    name: dimension.name,
    only: 'klamm',
    runs: 3,
    ownBroker: () => ({ ...PROMPT_DELETES, ...dimension.settings }),
    async measure(broker, scale) {
      const usualCount = Math.ceil(dimension.usualCount * scale);
      const idleMb = memoryMb(broker);
      const measureAt = await dimension.start(broker, scale);
      const run = {
        usualCount,
        idleMb,
        usual: await measureAt(usualCount),
        large: await measureAt(FACTOR * usualCount),
      };
      runsOf.set(dimension, [...(runsOf.get(dimension) ?? []), run]);
      const more = `${FACTOR} times the ${dimension.name}`;
      return [
        ...[...run.usual.timings.keys()].map((title) => ({
          title: `${more}: ${title}`,
          unit: 'times the broker CPU',
          value: quotientOf(timesIn(run, title, 'cpuUs')),
        })),
        { title: more, unit: 'times the added memory', value: quotientOf(addedMbIn(run)) },
      ];
    },
  };
}

export const growth: Group = {
  name: 'growth',
  lines: [partitions, segments, connections, groups, keys, producers].map(lineOf),
  async finish() {
    if (runsOf.size > 0) console.log(reportOf(runsOf));
  },
};
