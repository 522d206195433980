// What the demo's shop writes and reads. Retention limits every topic, so the demo can run for any length of time.
import type { NewRecord } from '../../../record/build.ts';

export interface DemoTopic {
  readonly name: string;
  readonly shows: string;
  readonly partitions: number;
  readonly settings: Readonly<Record<string, string | number | boolean>>;
  /** This is the average for each partition. */
  readonly recordsPerSecond: number;
  /** The topic begins with this much history. */
  readonly historyMs: number;
  make(partition: number): Omit<NewRecord, 'timestamp'>;
}

export interface DemoGroup {
  readonly id: string;
  readonly topic: string;
  /** The group trails the writes by this much, at so many seconds into the demo. */
  delayMs(seconds: number): number;
}

const below = (count: number): number => Math.floor(Math.random() * count);
const oneOf = (words: string): string => words.split(' ')[below(words.split(' ').length)] ?? '';
const json = (value: object): Buffer => Buffer.from(JSON.stringify(value));
const traced = () => [
  {
    name: 'trace-id',
    value: Buffer.from(
      below(2 ** 48)
        .toString(16)
        .padStart(12, '0'),
    ),
  },
];
const CITIES = 'Graz Bergen Porto Kyoto Quito Tartu Ghent Hobart';
const GOODS = 'rope helmet lamp boots map flask';

export const TOPICS: readonly DemoTopic[] = [
  {
    name: 'orders',
    shows: 'tiering: closed segments are uploaded, and their local copies deleted after 20 s',
    partitions: 3,
    settings: {
      'remote.storage.enable': true,
      'segment.ms': 4000,
      'local.retention.ms': 20_000,
      'retention.ms': 55_000,
    },
    recordsPerSecond: 60,
    historyMs: 48_000,
    make: () => ({
      key: Buffer.from(`order-${100_000 + below(900_000)}`),
      value: json({
        customer: `user-${below(900)}`,
        items: Array.from({ length: 1 + below(3) }, () => ({ sku: oneOf(GOODS), quantity: 1 + below(4) })),
        totalCents: 500 + below(40_000),
        shipTo: oneOf(CITIES),
      }),
      headers: traced(),
    }),
  },
  {
    name: 'clicks',
    shows: 'retention: a segment rolls every 3 s, and is deleted after 40 s',
    partitions: 4,
    settings: { 'segment.ms': 3000, 'retention.ms': 40_000 },
    recordsPerSecond: 120,
    historyMs: 36_000,
    make: () => ({
      key: Buffer.from(`user-${below(900)}`),
      value: json({ page: `/shop/${oneOf(GOODS)}`, from: oneOf('search home mail'), loadMs: 40 + below(900) }),
    }),
  },
  {
    name: 'profiles',
    shows: "compaction: the cleaner keeps each key's latest record",
    partitions: 3,
    settings: { 'cleanup.policy': 'compact', 'segment.ms': 3000, 'delete.retention.ms': 20_000 },
    recordsPerSecond: 40,
    historyMs: 20_000,
    make: (partition) => ({
      key: Buffer.from(`user-${300 * partition + below(300)}`),
      value: below(40) === 0 ? null : json({ city: oneOf(CITIES), plan: oneOf('free plus team'), visits: below(500) }),
    }),
  },
  {
    name: 'sensors',
    shows: 'retention by size, of binary values',
    partitions: 2,
    settings: { 'segment.ms': 2000, 'retention.ms': -1, 'retention.bytes': 160 * 1024 },
    recordsPerSecond: 80,
    historyMs: 24_000,
    make: () => ({
      key: Buffer.from(`gauge-${below(16)}`),
      value: Buffer.from(Float32Array.from({ length: 12 }, () => 20 + Math.random()).buffer),
    }),
  },
];

/** The group stands still for most of each period, and then catches up. */
const inBursts = (periodSeconds: number, phaseSeconds: number) => (seconds: number) =>
  1000 * ((seconds + phaseSeconds) % periodSeconds);

export const GROUPS: readonly DemoGroup[] = [
  { id: 'billing', topic: 'orders', delayMs: (seconds) => 5000 + 3000 * Math.sin(seconds / 5) },
  { id: 'warehouse', topic: 'orders', delayMs: inBursts(45, 26) },
  { id: 'analytics', topic: 'clicks', delayMs: () => 1000 },
  { id: 'nightly-export', topic: 'clicks', delayMs: inBursts(39, 31) },
  { id: 'search-index', topic: 'profiles', delayMs: () => 2500 },
];

/** The partitions differ in their rates, and each rate rises and falls in waves. */
export function recordsIn({ recordsPerSecond }: DemoTopic, partition: number, atMs: number, spanMs: number): number {
  const waves = 1 + 0.45 * Math.sin(atMs / 4100 + partition) + 0.2 * Math.sin(atMs / 1700 + 2 * partition);
  return Math.max(1, Math.round((recordsPerSecond * waves * (1.15 - 0.15 * partition) * spanMs) / 1000));
}
