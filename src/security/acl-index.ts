import { type Acl, Pattern, WILDCARD } from './acl.ts';

interface OfOneType {
  readonly all: Acl[];
  readonly literal: Map<string, Acl[]>;
  readonly prefixed: Map<string, Acl[]>;
  readonly prefixLengths: Set<number>;
}

const NONE: readonly Acl[] = [];

/** Finds a resource's ACLs in a time that does not grow with those of other resources. */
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

  /** Those of its name, of its prefixes and of the wildcard. */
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
