import assert from 'node:assert/strict';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { spawnChild } from '../../test/support/leftovers.ts';
import type { Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { memoryMb, secondsOf } from '../usage.ts';

const SETTLE_MS = 3000;
const BARE_SERVER = `require('node:net').createServer().listen(0, '127.0.0.1', () => process.stdout.write('up'))`;

function firstRecord(name: string, hasCodeCache: boolean): Line {
  const suffix = hasCodeCache ? '' : ', with an empty code cache';
  return {
    name,
    ownBroker: () => ({}),
    async measure(broker, scale) {
      // The start that formats the directory is not timed, as Kafka formats with a tool of its own.
      await broker.stop();
      const batch = eventBatch(1, 100);
      const seconds = await secondsOf(async () => {
        await broker.start({}, hasCodeCache ? {} : { XDG_CACHE_HOME: join(broker.scratch, 'cache') });
        await broker.createTopic('first');
        await broker.append('first', batch);
      });
      await sleep(SETTLE_MS * scale);
      const idleMb = memoryMb(broker);
      assert.equal(await broker.endOffset('first'), 1, 'The first record was not stored');
      return [
        { title: `From launch to the first acknowledged record${suffix}`, unit: 'ms', value: 1000 * seconds },
        { title: `Idle memory${suffix}`, unit: 'MB', value: idleMb },
      ];
    },
  };
}

/** The limit of the other lines. */
const bareNode: Line = {
  name: 'bare-node',
  only: 'klamm',
  ownBroker: () => ({}),
  async measure(broker) {
    await broker.stop();
    const startMs = performance.now();
    const { child, exited } = spawnChild([process.execPath, '-e', BARE_SERVER], {
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    await Promise.race([once(child.stdout, 'data'), exited.then(() => assert.fail('Node did not listen'))]);
    const figures = [
      { title: 'Bare Node, from launch to listening', unit: 'ms', value: performance.now() - startMs },
      { title: 'Bare Node, listening', unit: 'MB', value: memoryMb(child) },
    ];
    child.kill();
    await exited;
    return figures;
  },
};

export const start: Group = {
  name: 'start',
  lines: [firstRecord('first-record', true), firstRecord('uncached', false), bareNode],
};
