// These tables give the parts of an ACL their numbers on the wire and in the metadata.
export const Resource = {
  any: 1,
  Topic: 2,
  Group: 3,
  Cluster: 4,
  TransactionalId: 5,
  DelegationToken: 6,
  User: 7,
} as const;
export const Pattern = { any: 1, match: 2, literal: 3, prefixed: 4 } as const;
export const Permission = { any: 1, deny: 2, allow: 3 } as const;
export const Operation = {
  any: 1,
  All: 2,
  Read: 3,
  Write: 4,
  Create: 5,
  Delete: 6,
  Alter: 7,
  Describe: 8,
  ClusterAction: 9,
  DescribeConfigs: 10,
  AlterConfigs: 11,
  IdempotentWrite: 12,
  CreateTokens: 13,
  DescribeTokens: 14,
  TwoPhaseCommit: 15,
} as const;

export type OperationName = Exclude<keyof typeof Operation, 'any' | 'All'>;
export type ResourceName = 'Topic' | 'Group' | 'Cluster' | 'TransactionalId';

export const CLUSTER_NAME = 'kafka-cluster';
export const WILDCARD = '*';

export interface Acl {
  readonly resourceType: number;
  readonly resourceName: string;
  readonly patternType: number;
  readonly principal: string;
  readonly host: string;
  readonly operation: number;
  readonly permissionType: number;
}

export interface AclFilter {
  readonly resourceTypeFilter: number;
  readonly resourceNameFilter: string | null;
  readonly patternTypeFilter: number;
  readonly principalFilter: string | null;
  readonly hostFilter: string | null;
  readonly operation: number;
  readonly permissionType: number;
}

export function coversName({ patternType, resourceName }: Acl, name: string): boolean {
  if (patternType === Pattern.prefixed) return name.startsWith(resourceName);
  return resourceName === name || resourceName === WILDCARD;
}

/** The pattern type `match` finds the ACLs that apply to a name. The other types find ACLs with exactly that name. */
export function isFoundBy(filter: AclFilter, acl: Acl): boolean {
  const { resourceNameFilter: name, patternTypeFilter: patternType } = filter;
  const isMatch = patternType === Pattern.match;
  return (
    (filter.resourceTypeFilter === Resource.any || filter.resourceTypeFilter === acl.resourceType) &&
    (patternType === Pattern.any || isMatch || patternType === acl.patternType) &&
    (name === null || (isMatch ? coversName(acl, name) : name === acl.resourceName)) &&
    (filter.principalFilter === null || filter.principalFilter === acl.principal) &&
    (filter.hostFilter === null || filter.hostFilter === acl.host) &&
    (filter.operation === Operation.any || filter.operation === acl.operation) &&
    (filter.permissionType === Permission.any || filter.permissionType === acl.permissionType)
  );
}

/** Returns the first field of a filter whose number Kafka does not know. */
export function unknownPartOf(filter: AclFilter): string | undefined {
  const parts = [
    ['resourceType', Resource, filter.resourceTypeFilter],
    ['patternType', Pattern, filter.patternTypeFilter],
    ['operation', Operation, filter.operation],
    ['permissionType', Permission, filter.permissionType],
  ] as const;
  return parts.find(([, words, code]) => !Object.values<number>(words).includes(code))?.[0];
}

interface OfOneType {
  readonly all: Acl[];
  readonly literal: Map<string, Acl[]>;
  readonly prefixed: Map<string, Acl[]>;
  readonly prefixLengths: Set<number>;
}

const NONE: readonly Acl[] = [];

/** Finds a resource's ACLs in a time that does not grow with the ACLs of other resources. */
export class AclIndex {
  readonly #byType = new Map<number, OfOneType>();

  constructor(acls: Iterable<Acl>) {
    for (const acl of acls) {
      const { resourceType, resourceName, patternType } = acl;
      const ofType: OfOneType = this.#byType.get(resourceType) ?? {
        all: [],
        literal: new Map(),
        prefixed: new Map(),
        prefixLengths: new Set(),
      };
      this.#byType.set(resourceType, ofType);
      ofType.all.push(acl);
      if (patternType === Pattern.prefixed) ofType.prefixLengths.add(resourceName.length);
      const byName = patternType === Pattern.prefixed ? ofType.prefixed : ofType.literal;
      if (!byName.get(resourceName)?.push(acl)) byName.set(resourceName, [acl]);
    }
  }

  ofType(resourceType: number): readonly Acl[] {
    return this.#byType.get(resourceType)?.all ?? NONE;
  }

  /** Returns the ACLs on the resource's name, on its prefixes and on the wildcard. */
  on(resourceType: number, name: string): Acl[] {
    const ofType = this.#byType.get(resourceType);
    if (!ofType) return [];
    const found = [ofType.literal.get(name), ofType.literal.get(WILDCARD)];
    for (const length of ofType.prefixLengths) {
      if (length <= name.length) found.push(ofType.prefixed.get(name.slice(0, length)));
    }
    return found.flatMap((acls) => acls ?? NONE);
  }
}
