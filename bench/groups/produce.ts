import assert from 'node:assert/strict';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { At, type Codec } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { patched } from '../../test/support/wire-batches.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { PARTITIONS, produceLoad } from '../load/produce.ts';
import type { Listener, Server } from '../load/server.ts';
import { withTopic } from '../topics.ts';
import { GB } from '../units.ts';
import { peakMemoryMb, throughputFigures } from '../usage.ts';

const SECONDS = 2;

export interface Shape {
  what: string;
  recordCount: number;
  valueBytes: number;
  codec?: Codec;
}

export const SHAPES = {
  '100b': { what: 'one 100 B record per request', recordCount: 1, valueBytes: 100 },
  '16kb': { what: '16 KB batches', recordCount: 160, valueBytes: 100 },
  '1mb': { what: '1 MB batches', recordCount: 1000, valueBytes: 1000 },
} satisfies Record<string, Shape>;

interface Conditions {
  listener?: Listener;
  /** Runs straight after the load. */
  check?(topic: string, batch: Buffer): unknown;
}

/** A broker that skipped the checksum, or the walk through the records, would be fast for the wrong reason. */
export async function checkRejections(broker: BrokerProcess, topic: string, batch: Buffer, recordCount: number) {
  const badChecksum = Buffer.from(batch);
  badChecksum[At.crc] ^= 1;
  const oneRecordShort = patched(batch, (copy) => {
    copy.writeInt32BE(recordCount, At.lastOffsetDelta);
    copy.writeInt32BE(recordCount + 1, At.recordCount);
  });
  for (const faulty of [badChecksum, oneRecordShort]) {
    assert.notEqual((await broker.produce(topic, faulty)).errorCode, ErrorCode.NONE, 'A faulty batch was stored');
  }
}

async function figuresOf(server: Server, shape: Shape, scale: number, conditions: Conditions = {}): Promise<Figure[]> {
  const { what, recordCount, valueBytes, codec } = shape;
  const { listener, check } = conditions;
  const title = `Produce ${what}`;
  return withTopic(server, { partitions: PARTITIONS }, async (topic) => {
    const batch = eventBatch(recordCount, valueBytes, codec);
    const options = { maxBytes: GB * scale, maxSeconds: SECONDS * scale, listener };
    const { requests, cost } = await produceLoad(server, topic, batch, options);
    await check?.(topic, batch);
    if (recordCount === 1) return [{ title, unit: 'requests/s', value: requests / cost.seconds }];
    return throughputFigures(title, requests * recordCount * valueBytes, cost);
  });
}

export function produceFigures(broker: BrokerProcess, shape: Shape, scale: number, listener?: Listener) {
  const check = (topic: string, batch: Buffer) => checkRejections(broker, topic, batch, shape.recordCount);
  return figuresOf(broker, shape, scale, { listener, check });
}

function plainLine(name: keyof typeof SHAPES): Line {
  return {
    name,
    measure: (broker, scale) => produceFigures(broker, SHAPES[name], scale),
    limit: { measure: (server, scale) => figuresOf(server, SHAPES[name], scale) },
  };
}

function compressedLine(codec: Codec): Line {
  const shape = { ...SHAPES['16kb'], what: `16 KB batches, ${codec}`, codec };
  return { name: codec, measure: (broker, scale) => produceFigures(broker, shape, scale) };
}

export const produce: Group = {
  name: 'produce',
  warmUpSeconds: 25,
  lines: [
    plainLine('100b'),
    plainLine('16kb'),
    plainLine('1mb'),
    compressedLine('lz4'),
    compressedLine('zstd'),
    {
      name: 'memory',
      measure: async (broker) => [{ title: 'Peak memory under load', unit: 'MB', value: peakMemoryMb(broker) }],
    },
  ],
};
