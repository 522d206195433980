import { authenticate, connect } from '../../src/network/outbound-connection.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { DescribeClientQuotas } from '../../src/protocol/messages/describe-client-quotas.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { print } from '../scenarios/harness/normalise.ts';
import { HOST } from '../support/broker-process.ts';
import { produceBody } from '../support/broker-requests.ts';
import { batchOfSize } from '../support/wire-batches.ts';
import { aclOf, grant, PASSWORD, type Secured } from './secured.ts';
import type { Note } from './semantics-transcript.ts';

/** A null name is the default. */
export function quotaOf(names: Record<string, string | null>, value: number, key = 'producer_byte_rate') {
  const entity = Object.entries(names).map(([entityType, entityName]) => ({ entityType, entityName }));
  return { entity, ops: [{ key, value, remove: false }] };
}

export async function quotas(secured: Secured, note: Note) {
  const { broker } = secured;
  const alter = async (entry: ReturnType<typeof quotaOf>) =>
    (await broker.send(AlterClientQuotas, 1, { entries: [entry] })).entries[0].errorCode;
  const faulty = [
    quotaOf({}, 1),
    quotaOf({ user: '' }, 1),
    quotaOf({ group: 'g' }, 1),
    quotaOf({ ip: null, user: 'a' }, 1),
    quotaOf({ ip: null }, 1),
    quotaOf({ user: 'a' }, 0),
    quotaOf({ user: 'a' }, 1.5),
    quotaOf({ user: 'a' }, 1, 'nonsense'),
  ];
  for (const entry of faulty) note(`setting ${print(entry)}`, await alter(entry));

  await broker.createTopic('metered');
  await grant(broker, [aclOf('*', 'Write Topic metered')]);
  const rates: Record<string, string | null>[] = [
    { user: 'u1', 'client-id': 'a' },
    { user: 'u1', 'client-id': null },
    { user: 'u2' },
    { user: null, 'client-id': 'a' },
    { 'client-id': 'b' },
    { 'client-id': null },
  ];
  for (const [at, names] of rates.entries()) await alter(quotaOf(names, 100 * 2 ** at));
  await broker.catchUp();
  // The pause that one write earns tells which quota applied, and whose bytes were counted with it.
  for (const sender of ['u1 a', 'u1 b', 'u1 c', 'u2 a', 'u2 b', 'u3 a', 'u4 a', 'u3 b', 'u4 b', 'u3 c', 'u3 d']) {
    const [user, clientId] = sender.split(' ');
    const client = await connect({ host: HOST, port: secured.portOf('SASL_PLAINTEXT') }, { clientId });
    await authenticate(client, { mechanism: 'PLAIN', user, password: PASSWORD });
    const { throttleTimeMs } = await client.send(Produce, 9, produceBody('metered', batchOfSize(640_000)));
    note(`640 kB from ${sender} earn a pause of about`, `${100 * Math.round((throttleTimeMs + 10_000) / 100_000)} s`);
    client.close();
  }

  const filters = [
    [{ entityType: 'user', matchType: 0, match: 'u1' }],
    [{ entityType: 'user', matchType: 1, match: null }],
    [{ entityType: 'client-id', matchType: 2, match: null }],
    [{ entityType: 'user', matchType: 0, match: null }],
    [{ entityType: 'group', matchType: 2, match: null }],
  ];
  for (const components of filters) {
    for (const strict of [false, true]) {
      const { errorCode, entries } = await broker.send(DescribeClientQuotas, 1, { components, strict });
      const found = entries?.map(({ values }) => values[0].value).sort((a, b) => a - b);
      note(`quotas found by ${print({ components, strict })}`, [errorCode, found]);
    }
  }
}
