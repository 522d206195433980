import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Group } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { memoryMb, secondsOf } from '../usage.ts';

const SETTLE_MS = 3000;

export const start: Group = {
  name: 'start',
  lines: [
    {
      name: 'first-record',
      ownBroker: () => ({}),
      async measure(broker, scale) {
        // The start that formats the directory is not timed, as Kafka formats with a tool of its own.
        await broker.stop();
        const batch = eventBatch(1, 100);
        const seconds = await secondsOf(async () => {
          await broker.start();
          await broker.createTopic('first');
          await broker.append('first', batch);
        });
        await sleep(SETTLE_MS * scale);
        const idleMb = memoryMb(broker);
        assert.equal(await broker.endOffset('first'), 1, 'The first record was not stored');
        return [
          { title: 'From launch to the first acknowledged record', unit: 'ms', value: 1000 * seconds },
          { title: 'Idle memory', unit: 'MB', value: idleMb },
        ];
      },
    },
  ],
};
