import { expect, test } from 'vitest';
import { Rig } from './rig.ts';

test('keeps each assignment through a replay that reuses its buffers', async () => {
  const rig = await Rig.open();
  const shares = [...'abcdefghij'].map((letter) => letter.repeat(20_000));
  for (const share of shares) await rig.groupNamed(share[0]).lead({}, share);
  await rig.restart();
  for (const share of shares) {
    const { members } = await rig.groupNamed(share[0]).describe();
    expect(`${members[0].memberAssignment}` === share, `the assignment of ${share[0]}`).toBe(true);
  }
});
