import type { BrokerProcess } from '../test/support/broker-process.ts';
import type { Settings } from '../test/support/broker-requests.ts';
import { type Kind, withBroker } from './brokers.ts';
import type { Group, Line } from './line.ts';
import { eventBatch } from './load/events.ts';
import { fetchLoad } from './load/fetch.ts';
import { PARTITIONS, produceLoad } from './load/produce.ts';
import type { Table } from './table.ts';
import { PROMPT_DELETES, withTopic } from './topics.ts';
import { formatNumber, GB } from './units.ts';

const DEFAULT_RUNS = 3;
const WARM_UP_SECONDS = { produce: 12, fetch: 4, lines: 10 };
const WARM_UP_SCALE = 0.25;

export interface Plan {
  kinds: readonly Kind[];
  scale: number;
  runs: number | undefined;
  overrides: Settings;
  nodeFlags: string | undefined;
}

/** Both compilers go by the number of calls, so small requests come first. Then the lines run, and are not counted. */
async function warmUp(broker: BrokerProcess, { lines, warmUpSeconds = WARM_UP_SECONDS.lines }: Group, scale: number) {
  await withTopic(broker, { partitions: PARTITIONS }, async (topic) => {
    await produceLoad(broker, topic, eventBatch(4, 100), { maxBytes: GB, maxSeconds: WARM_UP_SECONDS.produce * scale });
    await fetchLoad(broker, topic, { maxBytes: 16_384, seconds: WARM_UP_SECONDS.fetch * scale });
  });
  const deadlineMs = performance.now() + 1000 * warmUpSeconds * scale;
  do {
    for (const line of lines) await line.measure(broker, WARM_UP_SCALE * scale);
  } while (performance.now() < deadlineMs);
}

/** The brokers take turns, and swap places after each run, so that the machine's drift falls on both alike. */
const inTurn = <T>(both: readonly T[], run: number) => (run % 2 === 0 ? both : both.toReversed());

export async function runGroup(group: Group, plan: Plan, table: Table): Promise<void> {
  const { kinds, scale, nodeFlags } = plan;
  const runsOf = (line: Line) => plan.runs ?? line.runs ?? DEFAULT_RUNS;
  const optionsWith = (settings: Settings) => ({ settings: { ...settings, ...plan.overrides }, nodeFlags });
  const sharing = group.lines.filter((line) => !line.ownBroker);

  async function measure(line: Line, broker: BrokerProcess) {
    const label = `${group.name}:${line.name} on ${broker.kind}`;
    const figures = await line.measure(broker, scale).catch((cause) => {
      throw new Error(`${label} failed`, { cause });
    });
    for (const figure of figures) table.add(broker.kind, figure);
    console.error(`${label}: ${figures.map(({ value, unit }) => `${formatNumber(value)} ${unit}`).join(', ')}`);
  }

  async function measureSharing(warmed: readonly BrokerProcess[]): Promise<void> {
    const kind = kinds[warmed.length];
    if (kind) {
      return withBroker(kind, optionsWith({ ...PROMPT_DELETES, ...group.settings }), async (broker) => {
        console.error(`${group.name}: warming up ${kind}`);
        await group.prepare?.(broker, scale);
        await warmUp(broker, { ...group, lines: sharing }, scale);
        await measureSharing([...warmed, broker]);
      });
    }
    for (let run = 0; run < Math.max(...sharing.map(runsOf)); run++) {
      for (const line of sharing.filter((one) => run < runsOf(one))) {
        for (const broker of inTurn(warmed, run)) await measure(line, broker);
      }
    }
  }

  try {
    if (sharing.length > 0) await measureSharing([]);
    for (const line of group.lines) {
      for (let run = 0; line.ownBroker && run < runsOf(line); run++) {
        const options = optionsWith(line.ownBroker(scale));
        const chosen = kinds.filter((kind) => kind === (line.only ?? kind));
        for (const kind of inTurn(chosen, run)) await withBroker(kind, options, (broker) => measure(line, broker));
      }
    }
  } finally {
    await group.finish?.();
  }
}
