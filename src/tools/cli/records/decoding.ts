import { systemClock } from '../../../platform/time/clock.ts';
import type { SchemaRegistry } from '../../../schemas/registry.ts';
import { readPropertiesFile } from '../connect.ts';
import { mistake, type RegistryFlags } from '../flags.ts';
import { remark } from '../output.ts';

const MAX_WARNINGS = 10;

export interface DecodedField {
  readonly schemaId: number;
  readonly json: string;
}

/** Gives undefined for bytes that stay as they are. It throws `NotReady` while a schema is fetched. */
export type FieldDecoder = (bytes: Buffer) => DecodedField | undefined;

export async function registryOf(flags: RegistryFlags): Promise<SchemaRegistry | undefined> {
  const { schemaRegistry: urls, schemaRegistryConfig: path } = flags;
  if (urls === undefined && path !== undefined) throw mistake('--schema-registry-config needs --schema-registry.');
  if (urls === undefined) return undefined;
  // Confluent's clients take these names with a prefix and without.
  const given = new Map(readPropertiesFile(path));
  const properties = { get: (name: string) => given.get(`schema.registry.${name}`) ?? given.get(name) };
  return new (await import('../../../schemas/registry.ts')).SchemaRegistry(urls, systemClock, properties);
}

/** Any bytes may look framed, so a record that cannot be decoded is kept as it is, with a warning. */
export async function decoderOf(flags: RegistryFlags): Promise<FieldDecoder | undefined> {
  const registry = await registryOf(flags);
  if (!registry) return undefined;
  const warned = new Set<number>();
  return (bytes) => {
    const decoded = registry.decodeNow(bytes);
    if (decoded?.problem === undefined) return decoded;
    if (warned.size < MAX_WARNINGS && !warned.has(decoded.schemaId)) {
      warned.add(decoded.schemaId);
      const last = warned.size === MAX_WARNINGS ? ' This is the last such warning.' : '';
      remark(`Warning: a key or value is left as bytes, since ${decoded.problem}.${last}`);
    }
    return undefined;
  };
}
