import type { Uuid } from '../platform/uuid.ts';
import { entityKey, type Quota } from '../security/quotas.ts';
import type { MetadataRecord, RecordOf } from './records.ts';

type Acl = RecordOf<'AccessControlEntry'>;
type Credential = RecordOf<'UserScramCredential'>;

/** The part of the image that says who the users are, what they may do, and how fast. */
export class AccessImage {
  readonly #acls = new Map<Uuid, Acl>();
  readonly #users = new Map<string, Map<number, Credential>>();
  readonly #quotas = new Map<string, Quota>();

  readonly acls: ReadonlyMap<Uuid, Acl> = this.#acls;
  /** The credentials are keyed by user name, and then by the mechanism's code. */
  readonly users: ReadonlyMap<string, ReadonlyMap<number, Credential>> = this.#users;
  /** This goes up with each change to the ACLs. */
  aclsVersion = 0;
  /** The quotas are keyed by `entityKey`. */
  readonly quotas: ReadonlyMap<string, Quota> = this.#quotas;
  quotasVersion = 0;

  /** Ignores the records that are not about access. */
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
      case 'ClientQuota': {
        const name = entityKey(record.entity);
        const values = new Map(this.#quotas.get(name)?.values).set(record.key, record.value);
        if (record.remove) values.delete(record.key);
        if (values.size === 0) this.#quotas.delete(name);
        else this.#quotas.set(name, { entity: record.entity, values });
        this.quotasVersion++;
        break;
      }
    }
  }

  clear(): void {
    for (const map of [this.#acls, this.#users, this.#quotas]) map.clear();
    this.aclsVersion++;
    this.quotasVersion++;
  }

  *records(): Generator<MetadataRecord> {
    yield* this.#acls.values();
    for (const credentials of this.#users.values()) yield* credentials.values();
    for (const { entity, values } of this.#quotas.values()) {
      for (const [key, value] of values) yield { type: 'ClientQuota', entity: [...entity], key, value, remove: false };
    }
  }
}
