import type { Cluster } from '../../../client/cluster.ts';
import { accepted } from '../../../client/rejection.ts';
import { inJavaOrder } from '../../../config/java-order.ts';
import { printValue } from '../../../config/values.ts';
import { AlterClientQuotas } from '../../../protocol/messages/alter-client-quotas.ts';
import { DescribeClientQuotas } from '../../../protocol/messages/describe-client-quotas.ts';
import { mistake } from '../definitions/shared.ts';
import type { Changes, Entity } from './entities.ts';
import { alterPasswords, isMechanism, passwordLines } from './passwords.ts';
import { printExact } from './print.ts';

const Match = { exact: 0, default: 1, any: 2 } as const;
/** In the order that Kafka's tool prints them: the type, its name on the wire, and its name in print. */
const KINDS = [
  ['users', 'user', 'user-principal'],
  ['clients', 'client-id', 'client-id'],
  ['ips', 'ip', 'ip'],
] as const;

function wireTypeOf({ type }: Entity): string {
  return KINDS.find(([own]) => own === type)?.[1] ?? type;
}

async function quotaLines(cluster: Cluster, entities: readonly Entity[]): Promise<string[]> {
  const components = entities.map((entity) => ({
    entityType: wireTypeOf(entity),
    matchType: entity.name === undefined ? Match.any : entity.name === null ? Match.default : Match.exact,
    match: entity.name ?? null,
  }));
  const { entries } = await cluster.onAny(async (connection) =>
    accepted('describe quotas', await connection.call(DescribeClientQuotas, { components, strict: true })),
  );
  return (entries ?? [])
    .map(({ entity, values }) => {
      const parts = KINDS.flatMap(([, wireType, word]) =>
        entity
          .filter(({ entityType }) => entityType === wireType)
          .map(({ entityName }) => (entityName === null ? `the default ${word}` : `${word} '${entityName}'`)),
      );
      const byKey = new Map(values.map(({ key, value }) => [key, value]));
      const quotas = inJavaOrder([...byKey.keys()], 1).map((key) => `${key}=${printValue(byKey.get(key) ?? 0)}`);
      return `Quota configs for ${parts.join(', ')} are ${quotas.join(', ')}`;
    })
    .sort();
}

export async function describeUsers(cluster: Cluster, entities: readonly [Entity, ...Entity[]]): Promise<void> {
  await printExact(await quotaLines(cluster, entities));
  const [{ type, name }, other] = entities;
  if (type === 'users' && name !== null && !other) await printExact(await passwordLines(cluster, name));
}

export async function alterUsers(
  cluster: Cluster,
  entities: readonly [Entity, ...Entity[]],
  changes: Changes,
): Promise<void> {
  const keys = [...changes.added.keys(), ...changes.deleted];
  if (keys.some(isMechanism)) {
    const [{ type, name }, other] = entities;
    if (type !== 'users' || !name || other)
      throw mistake('A password belongs to one user. Name only that, with --user.');
    if (!keys.every(isMechanism)) throw mistake('Change passwords and quotas in separate commands.');
    return alterPasswords(cluster, name, changes);
  }
  const ops = [
    ...changes.deleted.map((key) => ({ key, remove: true })),
    ...[...changes.added].map(([key, text]) => {
      if (text === '' || !Number.isFinite(Number(text)))
        throw mistake(`A quota is a number, and the value of ${key} is not.`);
      return { key, value: Number(text) };
    }),
  ];
  const entity = entities.map((each) => ({ entityType: wireTypeOf(each), entityName: each.name ?? null }));
  await cluster.onAny(async (connection) => {
    accepted(
      'change the quotas',
      (await connection.call(AlterClientQuotas, { entries: [{ entity, ops }] })).entries[0],
    );
  });
}
