import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import type { BrokerProcess } from '../support/broker-process.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { PROGRAMS } from './programs.ts';
import { committedOffsets, endOffsets, linesOf, range, startBroker, sum } from './support.ts';

const PARTITIONS = 3;
const COUNT = 100;
const [FIRST, SECOND] = [range(0, COUNT), range(COUNT, 2 * COUNT)].map((numbers) => numbers.map(String).sort());

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startBroker();
});
afterAll(() => broker?.close());

const cases = PROGRAMS.flatMap((program) => program.consumes.map((protocol) => ({ ...program, protocol })));

// Concurrent, as most of the time goes by in the clients' own waits.
describe.concurrent.each(cases)(
  '$name, $protocol protocol',
  { timeout: 180_000 },
  ({ name, command, protocol, copies }) => {
    const run = async (action: string, ...args: (string | number)[]) =>
      linesOf(await outputOf(runCommand([...command, action, broker.address, ...args.map(String)]))).sort();

    test('produces, consumes in a group, and resumes from its committed offsets', async () => {
      const topic = `${name}-${protocol}`;
      const group = `${topic}-readers`;
      await broker.createTopic(topic, {}, PARTITIONS);
      for (const values of [FIRST, SECOND]) {
        await run('produce', topic, ...values);
        expect(await run('consume', topic, group, COUNT, protocol, 'default')).toEqual(values);
        expect(await committedOffsets(broker, group, topic, PARTITIONS)).toEqual(
          await endOffsets(broker, topic, PARTITIONS),
        );
      }
      // Some clients fall back to the classic protocol without a word.
      const { groups } = await broker.send(ListGroups, 5, {});
      expect(groups.find(({ groupId }) => groupId === group)).toMatchObject({
        groupType: protocol,
        groupState: 'Empty',
      });
    });

    if (!copies.includes(protocol)) return;

    test('aborts and commits records and offsets together', async () => {
      const topic = `${name}-${protocol}-transactions`;
      const [copy, group] = [`${topic}-copy`, `${topic}-copiers`];
      for (const each of [topic, copy]) await broker.createTopic(each, {}, PARTITIONS);
      await run('produce', topic, ...FIRST);

      expect(await run('copy', topic, group, COUNT, protocol, 'abort')).toEqual(FIRST);
      expect(await committedOffsets(broker, group, topic, PARTITIONS)).toEqual([-1, -1, -1]);
      expect(sum(await endOffsets(broker, copy, PARTITIONS))).toBeGreaterThanOrEqual(COUNT);

      expect(await run('copy', topic, group, COUNT, protocol, 'commit')).toEqual(FIRST);
      expect(await committedOffsets(broker, group, topic, PARTITIONS)).toEqual(
        await endOffsets(broker, topic, PARTITIONS),
      );

      // The aborted records come first in every partition.
      const seen = await run('consume', copy, `${topic}-readers`, COUNT, protocol, 'read_committed');
      expect(seen).toEqual(FIRST.map((value) => `commit-${value}`));
    });
  },
);
