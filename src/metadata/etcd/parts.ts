import type { Condition, MetadataStore } from '../../platform/stores/metadata-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { PART_BYTES, type Parts, partKey } from './layout.ts';

/** Undefined if the conditions failed on the way. */
export async function writeParts(
  store: MetadataStore,
  conditions: readonly Condition[],
  name: { offset: number; id: Uuid },
  bytes: Buffer,
): Promise<Parts | undefined> {
  const partCount = Math.ceil(bytes.length / PART_BYTES);
  for (let index = 0; index < partCount; index++) {
    const value = bytes.subarray(index * PART_BYTES, (index + 1) * PART_BYTES);
    const { succeeded } = await store.transact(conditions, [{ put: partKey(name, index), value }]);
    if (!succeeded) return undefined;
  }
  return { ...name, partCount };
}

/** Undefined if they are gone, as when a later snapshot has replaced them. */
export async function readParts(store: MetadataStore, parts: Parts): Promise<Buffer | undefined> {
  const values: Buffer[] = [];
  for (let index = 0; index < parts.partCount; index++) {
    const { entries } = await store.transact([], [{ get: partKey(parts, index) }]);
    const value = entries[0]?.[0]?.value;
    if (!value) return undefined;
    values.push(value);
  }
  return Buffer.concat(values);
}
