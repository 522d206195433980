import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { reassignmentsIn } from '../../src/tools/cli/admin/topics.ts';

const MOVING = { errorCode: 0, topics: [{ name: 't', partitions: [{ partitionIndex: 0, addingReplicas: [2] }] }] };
const answering = (response: object) => (exchange) => exchange({ versionOf: () => 0, call: async () => response });
const movedOn = async (cluster: object) => [...(await reassignmentsIn(cluster as never)).keys()];

test('a description needs no controller, which stays dead while etcd is down', async () => {
  const onController = () => Promise.reject(new Error('unreachable'));
  expect(await movedOn({ onAny: answering(MOVING), onController })).toEqual(['t-0']);
});

test('a cluster on ZooKeeper is asked at its controller', async () => {
  const onAny = answering({ errorCode: ErrorCode.NOT_CONTROLLER, topics: [] });
  expect(await movedOn({ onAny, onController: answering(MOVING) })).toEqual(['t-0']);
});
