import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { ShareGroupRequests } from '../share/requests.ts';
import type { Settings } from '../support/broker-requests.ts';
import { Rig } from './rig.ts';

const configure = ({ group }: Rig, settings: Settings | Record<string, null>) =>
  new ShareGroupRequests(group.via, group.groupId).configure(settings);

test("a group's own session timeout and heartbeat interval hold for it alone, through a kill, until deleted", async () => {
  const rig = await Rig.open();
  const [own, other] = [rig.group, rig.groupNamed('other')];
  await configure(rig, { 'consumer.session.timeout.ms': 60_000, 'consumer.heartbeat.interval.ms': 9000 });
  expect((await own.enter('a', ['t'])).heartbeatIntervalMs).toBe(9000);
  expect((await other.enter('a', ['t'])).heartbeatIntervalMs).toBe(5000);
  await rig.kill();
  const states = async () => [(await own.listed())?.groupState, (await other.listed())?.groupState];
  await states();
  await rig.clock.advance(59_999);
  expect(await states()).toEqual(['Stable', 'Empty']);
  await rig.clock.advance(1);
  expect(await states()).toEqual(['Empty', 'Empty']);
  await configure(rig, { 'consumer.heartbeat.interval.ms': null });
  expect((await own.enter('a', ['t'])).heartbeatIntervalMs).toBe(5000);
});

test("a group's own assignment interval puts its next assignment off", async () => {
  const rig = await Rig.open();
  const { group, clock } = rig;
  await configure(rig, { 'consumer.assignment.interval.ms': 10_000 });
  await group.enter('a', ['t']);
  const { memberEpoch } = await group.enter('b', ['t']);
  await clock.advance(9999);
  expect(await group.beat('b', memberEpoch)).toMatchObject({ memberEpoch });
  await clock.advance(1);
  expect(await group.beat('b', memberEpoch)).toMatchObject({ memberEpoch: memberEpoch + 1 });
});

test.each(['consumer', 'share'])('rejects a %s session that would end between two heartbeats', async (type) => {
  const rig = await Rig.open({ [`group.${type}.min.session.timeout.ms`]: 1000 });
  const [session, interval] = [`${type}.session.timeout.ms`, `${type}.heartbeat.interval.ms`];
  const rejection = {
    errorCode: ErrorCode.INVALID_CONFIG,
    errorMessage: `${session} must be greater than ${interval}`,
  };
  expect(await configure(rig, { [session]: 5000 })).toMatchObject(rejection);
  expect(await configure(rig, { [session]: 6000 })).toMatchObject({ errorCode: 0 });
  expect(await configure(rig, { [interval]: 6000 })).toMatchObject(rejection);
});

test.each([
  ['consumer.assignor.offload.enable', 'in the heartbeat that needs it'],
  ['streams.num.standby.replicas', 'streams protocol'],
])('says why %s, which Kafka knows, is rejected', async (name, cause) => {
  expect((await configure(await Rig.open(), { [name]: 'true' })).errorMessage).toContain(cause);
});
