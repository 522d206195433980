import type { MetadataRecord } from './records.ts';

/**
 * For a record that Klamm has no use for but must hand back to Kafka: the key under which a later record
 * replaces it, and whether it is a removal. Undefined for every other record.
 */
export function carriedEntry(record: MetadataRecord): { key: string; removes: boolean } | undefined {
  switch (record.type) {
    case 'DelegationToken':
    case 'RemoveDelegationToken':
      return { key: `token ${record.tokenId}`, removes: record.type === 'RemoveDelegationToken' };
    default:
      return undefined;
  }
}
