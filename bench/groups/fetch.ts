import type { Group, Line } from '../line.ts';
import { fetchLoad } from '../load/fetch.ts';
import { fillTopic } from '../load/produce.ts';
import type { Listener, Server } from '../load/server.ts';
import { flushDisk } from '../topics.ts';
import { GB } from '../units.ts';
import { throughputFigures } from '../usage.ts';

const TOPIC = 'stored';
const SECONDS = 2;
/** One batch of 16 KB of values, with its framing. */
const ONE_BATCH_BYTES = 18_000;

const SIZES = { '1mb': { what: '1 MB', maxBytes: 1 << 20 }, '16kb': { what: '16 KB', maxBytes: ONE_BATCH_BYTES } };
export type FetchSize = keyof typeof SIZES;

/** Stores what `fetchFigures` reads. */
export async function prepareFetch(server: Server, scale: number): Promise<void> {
  await fillTopic(server, TOPIC, GB * scale);
  await flushDisk(server);
}

export async function fetchFigures(server: Server, size: FetchSize, scale: number, listener?: Listener) {
  const { what, maxBytes } = SIZES[size];
  const { bytes, cost } = await fetchLoad(server, TOPIC, { maxBytes, seconds: SECONDS * scale, listener });
  return throughputFigures(`Fetch ${what} at a time`, bytes, cost);
}

function line(name: FetchSize): Line {
  const measurement = {
    prepare: prepareFetch,
    measure: (server: Server, scale: number) => fetchFigures(server, name, scale),
  };
  return { name, ...measurement, limit: measurement };
}

export const fetch: Group = { name: 'fetch', lines: [line('1mb'), line('16kb')] };
