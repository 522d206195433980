import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { until } from '../../test/support/until.ts';

const TRANSACTION_KEY = 1;

/** Kafka makes the coordinators' topics when they are first asked for, and a client that asks too soon backs off. */
export async function untilCoordinating(broker: BrokerProcess): Promise<void> {
  await new GroupRequests(broker, 'first').ready();
  await until('the transaction coordinator', async () => {
    const { errorCode } = await broker.send(FindCoordinator, 3, { key: 'first', keyType: TRANSACTION_KEY });
    return errorCode === ErrorCode.NONE;
  });
}
