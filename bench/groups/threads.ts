// The share of Klamm's CPU that the thread which owns the logs takes, with every connection on a network thread.
// More cores can make a broker at most as many times faster as that thread has less to do.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { lazy } from '../../src/platform/lazy.ts';
import { Pki, portOf } from '../../test/security/secured.ts';
import { type BrokerProcess, HOST } from '../../test/support/broker-process.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { fetchLoad } from '../load/fetch.ts';
import { fillTopic, PARTITIONS, produceLoad } from '../load/produce.ts';
import type { Listener } from '../load/server.ts';
import { flushDisk, withTopic } from '../topics.ts';
import { GB } from '../units.ts';
import type { Cost } from '../usage.ts';
import { checkRejections, SHAPES, type Shape } from './produce.ts';

const SECONDS = 1;
const STORED = 'stored';

const pki = lazy(() => new Pki());

function listenerOf(broker: BrokerProcess, isTls: boolean): Listener {
  return isTls ? { port: portOf(broker, 'SSL'), authority: pki().authority.certificate } : broker;
}

function figuresOf(title: string, broker: BrokerProcess, bytes: number, cost: Cost): Figure[] {
  const hasThreads = broker.output().includes('Started a network thread');
  assert(hasThreads || readFileSync(`/proc/${broker.pid}/cmdline`, 'utf8').includes('threads=0'), 'No thread started');
  return [
    { title, unit: "owner's % of broker CPU", value: (100 * cost.ownerCpuSeconds) / cost.cpuSeconds },
    { title, unit: "owner's CPU s per GB", value: cost.ownerCpuSeconds / (bytes / GB) },
    { title, unit: 'broker CPU s per GB', value: cost.cpuSeconds / (bytes / GB) },
  ];
}

function produceLine(name: string, { what, recordCount, valueBytes, codec }: Shape, isTls = false): Line {
  const title = `Produce ${what}${codec ? `, ${codec}` : ''}${isTls ? ', TLS' : ''}`;
  const measure: Line['measure'] = (broker, scale) =>
    withTopic(broker, { partitions: PARTITIONS }, async (topic) => {
      const batch = eventBatch(recordCount, valueBytes, codec);
      const options = { maxBytes: (GB / 2) * scale, maxSeconds: SECONDS * scale, listener: listenerOf(broker, isTls) };
      const { requests, cost } = await produceLoad(broker, topic, batch, options);
      await checkRejections(broker, topic, batch, recordCount);
      return figuresOf(title, broker, requests * recordCount * valueBytes, cost);
    });
  return { name, only: 'klamm', measure };
}

async function prepare(broker: BrokerProcess, scale: number): Promise<void> {
  await fillTopic(broker, STORED, (GB / 4) * scale);
  await flushDisk(broker);
}

function fetchLine(name: string, isTls: boolean): Line {
  const measure: Line['measure'] = async (broker, scale) => {
    const options = { maxBytes: 1 << 20, seconds: SECONDS * scale, listener: listenerOf(broker, isTls) };
    const { bytes, cost } = await fetchLoad(broker, STORED, options);
    return figuresOf(`Fetch 1 MB at a time${isTls ? ', TLS' : ''}`, broker, bytes, cost);
  };
  return { name, only: 'klamm', prepare, measure };
}

const PRODUCE_LINES = [
  produceLine('16kb', SHAPES['16kb']),
  produceLine('1mb', SHAPES['1mb']),
  produceLine('zstd', { ...SHAPES['16kb'], codec: 'zstd' }),
  produceLine('tls-16kb', SHAPES['16kb'], true),
  produceLine('tls-1mb', SHAPES['1mb'], true),
];

/** `--override num.network.threads=0` gives the same figures for one thread. */
export const threads: Group = {
  name: 'threads',
  settings: { 'num.network.threads': 1, 'listener.security.protocol.map': 'PLAINTEXT:PLAINTEXT,SSL:SSL' },
  // A load this short would otherwise spend half of its time in being found busy.
  brokerOptions: async () => ({
    moreListeners: [`SSL://${HOST}:0`],
    settings: pki().settings,
    env: { KLAMM_THREADS: 'always' },
  }),
  warmUpSeconds: 6,
  lines: [...PRODUCE_LINES, fetchLine('fetch', false), fetchLine('tls-fetch', true)],
};

export const durableThreads: Group = { ...threads, name: 'threads-durable', isDurable: true, lines: PRODUCE_LINES };
