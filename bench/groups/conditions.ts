// The loads of the produce and fetch groups, away from the usual conditions.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { lazy } from '../../src/platform/lazy.ts';
import { Pki } from '../../test/security/secured.ts';
import { type BrokerProcess, HOST } from '../../test/support/broker-process.ts';
import { claimPorts } from '../../test/support/kafka-process.ts';
import { evict, pagesOf } from '../kernel.ts';
import type { Figure, Group, Line, Measurement } from '../line.ts';
import { fetchLoad } from '../load/fetch.ts';
import { fillTopic, PARTITIONS } from '../load/produce.ts';
import type { Listener, Server } from '../load/server.ts';
import { warmWithSmallRequests } from '../load/warm-up.ts';
import { flushDisk } from '../topics.ts';
import { GB } from '../units.ts';
import { throughputFigures } from '../usage.ts';
import { fetchFigures, prepareFetch } from './fetch.ts';
import { produceFigures, SHAPES } from './produce.ts';

const SIZES = ['16kb', '1mb'] as const;
/** Its own, since reading a file in from the disk changes how the cache holds it. */
const COLD_TOPIC = 'cold';

const pki = lazy(() => new Pki());

function under(condition: string, figures: Figure[]): Figure[] {
  return figures.map(({ title, ...rest }) => ({
    ...rest,
    title: `${condition}: ${title[0].toLowerCase()}${title.slice(1)}`,
  }));
}

/** The bare server has a file where a broker has a directory. */
function logsOf({ directory }: Server, topic: string): string[] {
  const dirs = Array.from({ length: PARTITIONS }, (_, partition) => join(directory, `${topic}-${partition}`));
  const logs = dirs.flatMap((dir) =>
    statSync(dir).isFile()
      ? [dir]
      : readdirSync(dir).flatMap((name) => (name.endsWith('.log') ? [join(dir, name)] : [])),
  );
  assert(logs.length >= PARTITIONS, `${topic} lacks a file`);
  return logs;
}

/** Produce and fetch in both sizes. `reach` gives where to connect. */
function loadLines(
  name: string,
  condition: string,
  reach: (broker: BrokerProcess) => Listener,
  prepare?: Line['prepare'],
): Line[] {
  return [
    ...SIZES.map(
      (size): Line => ({
        name: `${name}-produce-${size}`,
        prepare,
        measure: async (broker, scale) =>
          under(condition, await produceFigures(broker, SHAPES[size], scale, reach(broker))),
      }),
    ),
    ...SIZES.map(
      (size): Line => ({
        name: `${name}-fetch-${size}`,
        prepare: prepareFetch,
        measure: async (broker, scale) => under(condition, await fetchFigures(broker, size, scale, reach(broker))),
      }),
    ),
  ];
}

const tlsListenerOf = ({ moreListeners }: BrokerProcess): Listener => ({
  port: Number(new URL(moreListeners[0]).port),
  authority: pki().authority.certificate,
});

const tlsLines = loadLines('tls', 'TLS', tlsListenerOf, (broker, scale) =>
  warmWithSmallRequests(broker, scale, tlsListenerOf(broker)),
);

const portableLines = loadLines('portable', 'Portable path', (broker) => {
  assert(!readFileSync(`/proc/${broker.pid}/maps`, 'utf8').includes('koffi'), 'Klamm is on its tuned path');
  return broker;
}).map((line) => ({ ...line, isPortable: true }));

/** The indexes stay in the cache, since Kafka maps its own, and mapped pages cannot be evicted. */
const cold: Measurement<Server> = {
  prepare: (broker, scale) => fillTopic(broker, COLD_TOPIC, GB * scale),
  async measure(broker) {
    const logs = logsOf(broker, COLD_TOPIC);
    await flushDisk(broker);
    for (const path of logs) {
      evict(path);
      assert.equal(pagesOf(path).cached, 0, `${path} is still in the page cache. Is TMPDIR on a disk?`);
    }
    const { bytes, cost } = await fetchLoad(broker, COLD_TOPIC, { maxBytes: 1 << 20 });
    assert.equal(
      bytes,
      logs.reduce((sum, path) => sum + statSync(path).size, 0),
      'Not all was read, or not once',
    );
    return throughputFigures('Cold page cache: fetch 1 MB at a time', bytes, cost);
  },
};

export const conditions: Group = {
  name: 'conditions',
  settings: { 'listener.security.protocol.map': 'PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL' },
  warmUpSeconds: 40,
  async brokerOptions() {
    // Kafka does not say which port 0 became.
    const { broker: port } = await claimPorts();
    return { moreListeners: [`SSL://${HOST}:${port}`], settings: pki().settings };
  },
  lines: [...tlsLines, { name: 'cold', ...cold, limit: cold }, ...portableLines],
};
