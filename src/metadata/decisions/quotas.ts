import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type { AlterClientQuotas } from '../../protocol/messages/alter-client-quotas.ts';
import { CLIENT_ID, type Entity, entityKey, FETCH_RATE, IP, PRODUCE_RATE, USER } from '../../security/quotas.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { type Outcome, repeated, SUCCESS } from './outcome.ts';

type Entry = RequestOf<typeof AlterClientQuotas>['entries'][number];

const MAX_ENTITIES = 100_000;
/** Kafka may have stored these, so they can be described and removed. */
const UNENFORCED = ['request_percentage', 'controller_mutation_rate', 'connection_creation_rate'];

function entityFault(entity: Entity): string | undefined {
  const types = entity.map(({ entityType }) => entityType);
  const unknown = types.find((type) => type !== USER && type !== CLIENT_ID && type !== IP);
  if (entity.length === 0) return 'Invalid empty client quota entity';
  if (unknown !== undefined) return `Unhandled client quota entity type: ${unknown.slice(0, 100)}`;
  if (repeated(types).size > 0) return 'An entity names each type at most once';
  if (entity.some(({ entityName }) => entityName === '')) return 'An empty name is not supported';
  return types.includes(IP) && types.length > 1
    ? 'An IP entity cannot be combined with a user or a client id'
    : undefined;
}

function valueFault({ key, value }: Entry['ops'][number], entity: Entity): string | undefined {
  if (UNENFORCED.includes(key)) return `Klamm enforces ${PRODUCE_RATE} and ${FETCH_RATE}, but not ${key}`;
  if ((key !== PRODUCE_RATE && key !== FETCH_RATE) || entity[0]?.entityType === IP) {
    return `Invalid configuration key ${key.slice(0, 100)}`;
  }
  if (!(value > 0)) return `Quota ${key} must be greater than 0`;
  if (value > 2 ** 63) return `Proposed value for ${key} is too large for a LONG.`;
  return Number.isInteger(value) ? undefined : `${key} cannot be a fractional value.`;
}

/** Each entity is changed wholly or not at all. */
export function decideQuotas(
  { access }: MetadataImage,
  { entries, validateOnly }: RequestOf<typeof AlterClientQuotas>,
): Decision<(Outcome & { entity: Entity })[]> {
  const twice = repeated(entries.map(({ entity }) => entityKey(entity)));
  const records: MetadataRecord[] = [];
  const results = new Map<string, Outcome & { entity: Entity }>();
  for (const { entity, ops } of entries) {
    const name = entityKey(entity);
    const current = access.quotas.get(name)?.values;
    const isFull = !current && access.quotas.size + records.length >= MAX_ENTITIES;
    const fault =
      (twice.has(name) || repeated(ops.map(({ key }) => key)).size > 0
        ? 'An entity or a key is named twice'
        : undefined) ??
      entityFault(entity) ??
      ops.map((op) => (op.remove ? undefined : valueFault(op, entity))).find(Boolean) ??
      (isFull ? `At most ${MAX_ENTITIES} entities can have quotas` : undefined);
    results.set(name, { entity, ...(fault ? { errorCode: ErrorCode.INVALID_REQUEST, errorMessage: fault } : SUCCESS) });
    for (const { key, value, remove } of fault ? [] : ops) {
      if (remove ? current?.has(key) : current?.get(key) !== value) {
        records.push({ type: 'ClientQuota', entity, key, value: remove ? 0 : value, remove });
      }
    }
  }
  return { records: validateOnly ? [] : records, result: [...results.values()] };
}
