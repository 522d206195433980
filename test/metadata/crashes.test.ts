import { describe, expect, test } from 'vitest';
import { formatMetadata } from '../../src/metadata/local/local-controller.ts';
import { systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { contentOf, create, emptyMachine, formattedMachine, NODE, open, remove } from './fixtures.ts';

const SMALL = { snapshotBytes: 500 };
const HISTORY = [
  ['a', 3, { 'retention.ms': '1', 'klamm.write.caching': 'true' }],
  ['b', 1, {}],
  ['a'],
  ['c', 6, { 'segment.ms': '2', 'klamm.write.caching': 'false' }],
  ['a', 2, {}],
  ['b'],
  ['d', 1, {}],
];

function after(content, [name, count, settings]) {
  const { [name]: _, ...others } = content;
  return count ? { ...others, [name]: [count, ...Object.entries(settings)] } : others;
}

const carryOut = (controller, step) => (step.length > 1 ? create(controller, ...step) : remove(controller, step[0]));

/** Calls `act` before the disk's operation number `at`, and tells whether that came. */
function atOperation(disk, at, act) {
  let count = 0;
  disk.before = (operation, path) => count++ === at && act(operation, path);
  return () => count > at;
}

const CRASHES = {
  'a kill': (disk) => disk.kill(),
  'a loss of power': (disk, random) => disk.losePower(random),
};

describe.each(Object.entries(CRASHES))('after %s at any operation', (_, crash) => {
  test('keeps each acknowledged change, and the one under way whole or not at all', async () => {
    let crashes = 0;
    for (let seed = 0; seed < 8; seed++) {
      for (let at = 0; ; at++) {
        const machine = await formattedMachine();
        const random = seededRandom(seed * 1000 + at);
        let disk = machine.disk;
        const crashed = atOperation(disk, at, () => {
          disk = crash(machine.disk, random);
        });
        let allowed = [{}];
        let producerId = -1;
        let epoch = -1;
        try {
          let controller = await open(machine, SMALL);
          for (const [index, step] of HISTORY.entries()) {
            allowed.push(after(allowed[0], step));
            await carryOut(controller, step);
            allowed = allowed.slice(1);
            if (index % 3 !== 1) continue;
            producerId = await controller.nextProducerId();
            controller = await open(machine, SMALL);
            epoch = controller.image.topics.get('c')?.partitions[0].leaderEpoch ?? -1;
          }
        } catch (error) {
          if (!crashed()) throw error;
        }
        if (!crashed()) break;
        crashes++;

        const recovered = await open(testMachine({ disk }), SMALL);
        const content = contentOf(recovered);
        expect(allowed, `seed ${seed}, operation ${at}`).toContainEqual(content);
        expect(recovered.image.topics.get('c')?.partitions[0].leaderEpoch ?? 0).toBeGreaterThan(epoch);
        // What a start has shown must survive too, and so must what is written after it.
        if (seed % 2) await create(recovered, 'later');
        const again = await open(testMachine({ disk: disk.losePower(random) }), SMALL);
        expect(contentOf(again)).toEqual(seed % 2 ? { ...content, later: [1] } : content);
        expect(await again.nextProducerId()).toBeGreaterThan(producerId);
      }
    }
    expect(crashes).toBeGreaterThan(500);
  });

  test('formats again', async () => {
    for (let at = 0; at < 12; at++) {
      const machine = emptyMachine();
      let disk = machine.disk;
      atOperation(disk, at, () => {
        disk = crash(machine.disk, seededRandom(at));
      });
      await formatMetadata({ machine, ...NODE }).catch(() => {});
      disk.before = () => {};
      await formatMetadata({ machine: testMachine({ disk }), ...NODE });
      expect((await open(testMachine({ disk: disk.losePower(seededRandom(at)) }))).image.level).toBe(30);
    }
  });
});

test.each([1, 2, 3, 7])('stores exactly the acknowledged changes when %i operations in a row fail', async (length) => {
  let rejections = 0;
  for (let at = 0; at < 80; at++) {
    const machine = await formattedMachine();
    const controller = await open(machine, SMALL);
    let count = 0;
    machine.disk.before = (_, path) => {
      if (++count > at && count <= at + length) throw systemError('EIO', path);
    };
    let expected = {};
    for (const step of HISTORY) {
      try {
        const [outcome] = await carryOut(controller, step);
        if (outcome.errorCode === 0) expected = after(expected, step);
      } catch (error) {
        expect(error.errorCode).toBe(56);
        rejections++;
      }
    }
    expect(contentOf(controller)).toEqual(expected);
    machine.disk.before = () => {};
    await controller.close();
    expect(machine.disk.openFiles).toBe(0);
    for (const disk of [machine.disk.losePower(seededRandom(at)), machine.disk.kill()]) {
      expect(contentOf(await open(testMachine({ disk }))), `operation ${at}`).toEqual(expected);
    }
  }
  expect(rejections).toBeGreaterThan(20);
});
