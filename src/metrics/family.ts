import type { Timings } from '../platform/time/timings.ts';
import type { Partition } from '../replication/partition.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Log } from '../storage/log/log.ts';

export type Labels = Readonly<Record<string, string>>;
export type Sample = readonly [labels: Labels, value: number];
export type Collect = (scrape: Scrape) => Iterable<Sample> | Promise<Iterable<Sample>>;

/** One metric, with all its labelled values. To add one, put it in a list that `families.ts` names. */
export interface Family {
  readonly name: string;
  readonly type: 'gauge' | 'counter' | 'untyped';
  readonly help: string;
  /** Where Kafka has it in JMX. A sample's labels are its bean's further keys, but `quantile` names the attribute. */
  readonly jmx?: { readonly bean: string; readonly attribute: string };
  readonly collect: Collect;
}

export const NO_LABELS: Labels = {};
const QUANTILES = ['0.50', '0.75', '0.95', '0.98', '0.99', '0.999'];

export function single(read: (scrape: Scrape) => number | Promise<number>): Collect {
  return async (scrape) => [[NO_LABELS, await read(scrape)]];
}

/** The name that the JMX exporter's usual rules give a bean such as `kafka.log:type=Log,name=Size`. */
function exporterName(bean: string): string {
  return bean.replace(/:type=|,name=|\W/g, '_').toLowerCase();
}

export function kafkaGauge(bean: string, help: string, collect: Collect): Family {
  return { name: exporterName(bean), type: 'gauge', help, jmx: { bean, attribute: 'Value' }, collect };
}

/** The bean's name ends in `PerSec`. The exporter gives its count, and Prometheus works out the rate. */
export function kafkaMeter(bean: string, help: string, collect: Collect): Family {
  const name = exporterName(bean).replace(/persec$/, '_total');
  return { name, type: 'counter', help, jmx: { bean, attribute: 'Count' }, collect };
}

/** The exporter gives a histogram this way. It is not a summary, since Prometheus would respell a summary's `0.50`. */
export function kafkaTimer(
  bean: string,
  help: string,
  timingsOf: (scrape: Scrape) => (readonly [Labels, Timings])[],
): Family[] {
  const name = exporterName(bean);
  const quantiles: Collect = (scrape) => {
    const nowMs = scrape.broker.machine.clock.monotonicMs();
    return timingsOf(scrape).flatMap(([labels, timings]) =>
      QUANTILES.map((quantile): Sample => [{ ...labels, quantile }, timings.quantileMs(Number(quantile), nowMs)]),
    );
  };
  const collect: Collect = (scrape) => timingsOf(scrape).map(([labels, { count }]) => [labels, count]);
  const jmx = { bean, attribute: 'Count' };
  return [
    kafkaGauge(bean, `${help} Quantiles of the last one to two minutes.`, quantiles),
    { name: `${name}_count_total`, type: 'counter', help: 'How many were timed.', jmx, collect },
    { name: `${name}_count`, type: 'untyped', help: 'The same count, as older exporters name it.', collect },
  ];
}

/** This metric has no bean in Kafka. */
export function gauge(name: string, help: string, collect: Collect): Family {
  return { name, type: 'gauge', help, collect };
}

export function counter(name: `${string}_total`, help: string, collect: Collect): Family {
  return { name, type: 'counter', help, collect };
}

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

  /** `work` runs once in a scrape, however many families need its result. */
  once<T>(work: (scrape: Scrape) => T): T {
    if (!this.#shared.has(work)) this.#shared.set(work, work(this));
    return this.#shared.get(work) as T;
  }

  /** The broker goes on serving clients during this loop. Undefined results are left out. */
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

/** Lists the partitions with a replica on this broker. Call it through `scrape.once`. */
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
