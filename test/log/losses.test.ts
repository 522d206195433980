import { expect, test } from 'vitest';
import { withFile } from '../../src/platform/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { commitOffset } from '../endurance/promises.ts';
import { fileOf, fill, SMALL_SEGMENTS, startOn, startWithTopic, stop } from '../storage/support.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';

test('names the offsets that a closed segment has lost with its end', async () => {
  const first = await startWithTopic();
  await fill(first, 14);
  const disk = await stop(first);
  withFile(disk, fileOf(5, '.log'), 'write', (file) => file.truncate(600));
  const broker = await startOn(disk);
  expect(await fetchAllBatches(broker, 't')).toHaveLength(12);
  expect(broker.complaints).toEqual([expect.stringMatching(/5\.log.* It lacks offsets 8 to 9/)]);
});

test('a coordinator does not read past a damaged commit, and says where it is', async () => {
  const settings = { 'offsets.topic.num.partitions': 1 };
  const first = await startWithTopic(SMALL_SEGMENTS, settings);
  for (const offset of [1, 2, 3]) expect(await commitOffset(first, 't', offset)).toBe(0);
  const disk = await stop(first);
  const path = fileOf(0, '.log', '__consumer_offsets');
  withFile(disk, path, 'write', (file) => file.write([Buffer.from('rot')], file.size() >> 1));
  const broker = await startOn(disk, settings);
  expect(await commitOffset(broker, 't', 4)).toBe(ErrorCode.COORDINATOR_NOT_AVAILABLE);
  expect(broker.complaints[0]).toMatch(/offsets-0\/0+\.log, byte \d+: .* Offset 1 cannot be read/);
});
