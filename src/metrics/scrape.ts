import type { Partition } from '../replication/partition.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Log } from '../storage/log/log.ts';
import type { Collect, Labels, Sample } from './family.ts';

/** Clients get a turn once a scrape has had the thread for this long. */
const TURN_MS = 2;
const ITEMS_PER_CLOCK_READING = 64;

export interface PartitionRow {
  readonly labels: { readonly topic: string; readonly partition: string };
  readonly partition: Partition;
}

/** One reading of the metrics. */
export class Scrape {
  readonly broker: BrokerContext;
  readonly #shared = new Map<unknown, unknown>();
  #turnEndsAtMs = 0;

  constructor(broker: BrokerContext) {
    this.broker = broker;
  }

  /** For what several families need: `work` runs once in a scrape. */
  once<T>(work: (scrape: Scrape) => T): T {
    if (!this.#shared.has(work)) this.#shared.set(work, work(this));
    return this.#shared.get(work) as T;
  }

  /** Like `map`, but the broker goes on serving meanwhile. Undefined results are left out. */
  async map<T, R>(items: readonly T[], change: (item: T) => R | undefined): Promise<R[]> {
    const { clock } = this.broker.machine;
    const results: R[] = [];
    for (let index = 0; index < items.length; index++) {
      if (index % ITEMS_PER_CLOCK_READING === 0 && clock.monotonicMs() > this.#turnEndsAtMs) {
        await clock.nextTurn();
        this.#turnEndsAtMs = clock.monotonicMs() + TURN_MS;
      }
      const result = change(items[index] as T);
      if (result !== undefined) results.push(result);
    }
    return results;
  }
}

/** Those with a replica on this broker. Use it through `scrape.once`. */
export function partitionsIn({ broker }: Scrape): PartitionRow[] {
  return [...broker.replicas.byName.values()].flatMap(({ name: topic, partitions }) =>
    partitions.flatMap((partition, index) =>
      partition.image.replicas.includes(broker.config.nodeId)
        ? { labels: { topic, partition: String(index) }, partition }
        : [],
    ),
  );
}

export type Read<T = number> = (log: Log, partition: Partition, broker: BrokerContext) => T;

/** A value for each partition that is online, labelled with its topic and number. */
export function perLog(read: Read<number | undefined>): Collect {
  return (scrape) =>
    scrape.map(scrape.once(partitionsIn), ({ labels, partition }): Sample | undefined => {
      const log = partition.stored?.servedLog;
      const value = log && read(log, partition, scrape.broker);
      return value === undefined ? undefined : [labels as Labels, value];
    });
}

/** The sum of a value over the partitions that are online. */
export function overLogs(read: Read): (scrape: Scrape) => Promise<number> {
  return async (scrape) => [...(await perLog(read)(scrape))].reduce((sum, [, value]) => sum + value, 0);
}
