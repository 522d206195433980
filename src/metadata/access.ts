import type { Uuid } from '../platform/uuid.ts';
import type { MetadataRecord, RecordOf } from './records.ts';

type Acl = RecordOf<'AccessControlEntry'>;
type Credential = RecordOf<'UserScramCredential'>;

/** The part of the image that says who the users are and what they may do. */
export class AccessImage {
  readonly #acls = new Map<Uuid, Acl>();
  readonly #users = new Map<string, Map<number, Credential>>();

  readonly acls: ReadonlyMap<Uuid, Acl> = this.#acls;
  /** By name, and then by the mechanism's code. */
  readonly users: ReadonlyMap<string, ReadonlyMap<number, Credential>> = this.#users;
  /** Goes up with each change to the ACLs. */
  aclsVersion = 0;

  /** It passes over the records that are not its own. */
  apply(record: MetadataRecord): void {
    switch (record.type) {
      case 'AccessControlEntry':
        this.#acls.set(record.id, record);
        this.aclsVersion++;
        break;
      case 'RemoveAccessControlEntry':
        this.#acls.delete(record.id);
        this.aclsVersion++;
        break;
      case 'UserScramCredential':
        this.#users.set(record.name, new Map(this.#users.get(record.name)).set(record.mechanism, record));
        break;
      case 'RemoveUserScramCredential':
        this.#users.get(record.name)?.delete(record.mechanism);
        if (this.#users.get(record.name)?.size === 0) this.#users.delete(record.name);
        break;
    }
  }

  *records(): Generator<MetadataRecord> {
    yield* this.#acls.values();
    for (const credentials of this.#users.values()) yield* credentials.values();
  }
}
