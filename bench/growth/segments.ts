import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { readHeader } from '../../src/record/header.ts';
import { seededRandom } from '../../test/support/random.ts';
import { batchOfSize } from '../../test/support/wire-batches.ts';
import type { Dimension } from './dimension.ts';
import { timing } from './operations.ts';

const TOPIC = 'long';
const BATCH_BYTES = 200;
/** A batch that is this much newer than the one before it begins a segment. */
const STEP_MS = 1000;

/** Of one partition. */
export const segments: Dimension = {
  name: 'segments',
  usualCount: 500,
  async start(broker, scale) {
    await broker.createTopic(TOPIC, { 'segment.ms': STEP_MS / 2, 'retention.ms': -1 });
    const random = seededRandom(1);
    const firsts: { offset: number; timestamp: number }[] = [];
    let newestMs = 0;

    async function roll() {
      newestMs += STEP_MS;
      const timestamp = newestMs;
      firsts.push({ offset: await broker.append(TOPIC, batchOfSize(BATCH_BYTES, timestamp)), timestamp });
    }

    async function fetch(isolationLevel: number) {
      const { offset } = random.pick(firsts);
      const { records } = await broker.fetch(TOPIC, offset, { maxBytes: BATCH_BYTES, isolationLevel });
      assert.equal(records && readHeader(records, 0).baseOffset, offset);
    }

    async function lookUp() {
      const { offset, timestamp } = random.pick(firsts);
      assert.equal((await broker.listOffset(TOPIC, timestamp)).offset, offset);
    }

    const measureAt = timing(broker, scale, roll, [
      { title: 'Produce', run: () => broker.append(TOPIC, batchOfSize(BATCH_BYTES, newestMs)) },
      { title: 'Fetch at any offset', run: () => fetch(0) },
      { title: 'Fetch at any offset, read_committed', run: () => fetch(1) },
      { title: 'Look up any time', run: lookUp },
      { title: 'Roll', run: roll, calls: 25 },
    ]);
    return async (count) => {
      const reading = await measureAt(count);
      const files = readdirSync(join(broker.directory, `${TOPIC}-0`)).filter((name) => name.endsWith('.log'));
      assert.equal(files.length, firsts.length, 'The log did not roll when it was meant to');
      return reading;
    };
  },
};
