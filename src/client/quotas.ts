import { AlterClientQuotas } from '../protocol/messages/alter-client-quotas.ts';
import { DescribeClientQuotas } from '../protocol/messages/describe-client-quotas.ts';
import { ask, type Cluster } from './cluster.ts';

const Match = { exact: 0, default: 1, any: 2 } as const;

/** The type is `user`, `client-id` or `ip`. A name of null stands for that type's default. */
export interface QuotaPart {
  readonly entityType: string;
  readonly entityName: string | null;
}

export interface Quota {
  readonly entity: QuotaPart[];
  readonly values: { key: string; value: number }[];
}

/** Describes all quotas, or those of entities with exactly these parts. A part without a name matches any. */
export async function describeQuotas(
  cluster: Cluster,
  parts: readonly { entityType: string; entityName: string | null | undefined }[] = [],
): Promise<Quota[]> {
  const components = parts.map(({ entityType, entityName }) => ({
    entityType,
    matchType: entityName === undefined ? Match.any : entityName === null ? Match.default : Match.exact,
    match: entityName ?? null,
  }));
  const body = { components, strict: parts.length > 0 };
  return (await cluster.onAny(ask('describe quotas', DescribeClientQuotas, body))).entries ?? [];
}

/** A value of null removes that quota. */
export async function alterQuotas(
  cluster: Cluster,
  entity: readonly QuotaPart[],
  changes: Iterable<readonly [key: string, value: number | null]>,
  { validateOnly = false } = {},
): Promise<void> {
  const ops = [...changes].map(([key, value]) => (value === null ? { key, remove: true } : { key, value }));
  const body = { entries: [{ entity, ops }], validateOnly };
  await cluster.onAny(ask('change the quotas', AlterClientQuotas, body, ({ entries }) => entries[0]));
}
