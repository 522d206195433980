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

/** The ACLs on one name or prefix, by principal. */
type AclsByPrincipal = ReadonlyMap<string, readonly Acl[]>;

interface OfOneType {
  readonly all: Set<Acl>;
  readonly literal: Map<string, Map<string, Acl[]>>;
  readonly prefixed: Map<string, Map<string, Acl[]>>;
  /** A length stays after its last prefix has gone, which costs only a lookup. */
  readonly prefixLengths: Set<number>;
}

/** Finds, adds and removes a resource's ACLs in a time that does not grow with the ACLs of other resources. */
export class AclIndex {
  /** This rises with each change. */
  version = 0;
  readonly #byType = new Map<number, OfOneType>();

  #namesFor({ resourceType, patternType }: Acl): OfOneType['literal'] | undefined {
    return this.#byType.get(resourceType)?.[patternType === Pattern.prefixed ? 'prefixed' : 'literal'];
  }

  add(acl: Acl): void {
    const { resourceType, resourceName, patternType, principal } = acl;
    const ofType: OfOneType = this.#byType.get(resourceType) ?? {
      all: new Set(),
      literal: new Map(),
      prefixed: new Map(),
      prefixLengths: new Set(),
    };
    this.#byType.set(resourceType, ofType);
    ofType.all.add(acl);
    if (patternType === Pattern.prefixed) ofType.prefixLengths.add(resourceName.length);
    const byName = this.#namesFor(acl) as OfOneType['literal'];
    const byPrincipal = byName.get(resourceName) ?? new Map<string, Acl[]>();
    byName.set(resourceName, byPrincipal);
    if (!byPrincipal.get(principal)?.push(acl)) byPrincipal.set(principal, [acl]);
    this.version++;
  }

  /** Takes an object that has been added. */
  remove(acl: Acl): void {
    const { resourceType, resourceName, principal } = acl;
    const byName = this.#namesFor(acl);
    const byPrincipal = byName?.get(resourceName);
    const others = byPrincipal?.get(principal)?.filter((each) => each !== acl) ?? [];
    if (others.length > 0) byPrincipal?.set(principal, others);
    else byPrincipal?.delete(principal);
    if (byPrincipal?.size === 0) byName?.delete(resourceName);
    this.#byType.get(resourceType)?.all.delete(acl);
    this.version++;
  }

  clear(): void {
    this.#byType.clear();
    this.version++;
  }

  /** Whether an equal ACL has been added. */
  has(acl: Acl): boolean {
    const { patternType, host, operation, permissionType } = acl;
    const own = this.#namesFor(acl)?.get(acl.resourceName)?.get(acl.principal) ?? [];
    return own.some(
      (each) =>
        each.host === host &&
        each.operation === operation &&
        each.permissionType === permissionType &&
        each.patternType === patternType,
    );
  }

  ofType(resourceType: number): Acl[] {
    return [...(this.#byType.get(resourceType)?.all ?? [])];
  }

  /** Returns the ACLs on the resource's name, on its prefixes and on the wildcard. No map is empty. */
  on(resourceType: number, name: string): AclsByPrincipal[] {
    const ofType = this.#byType.get(resourceType);
    if (!ofType) return [];
    const found = [ofType.literal.get(name), ofType.literal.get(WILDCARD)];
    for (const length of ofType.prefixLengths) {
      if (length <= name.length) found.push(ofType.prefixed.get(name.slice(0, length)));
    }
    return found.filter((acls) => acls !== undefined);
  }
}
