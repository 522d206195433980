import { readRegularFile } from '../../platform/disk/user-file.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import {
  type Condition,
  type EtcdConfig,
  MAKE_ROOM,
  type MetadataStore,
  type Operation,
  type TxnResponse,
  type Usage,
} from '../../platform/stores/metadata-store.ts';
import type { Clock, Timer } from '../../platform/time/clock.ts';
import { type Access, Connection } from './connection.ts';

const MAX_PEM_BYTES = 1024 * 1024;
const REWATCH_MS = 200;
const STALE_TOKEN = /invalid auth token|revision of auth store is old/;
const CHECK_USER = 'Check klamm.etcd.username and klamm.etcd.password.';
const ROOT_COMPACTS =
  'In recent versions only root may compact, and uncompacted history fills the quota of etcd. Start etcd with --auto-compaction-retention=1h and set klamm.etcd.compaction.enable=false, or give the user the role root.';
const DENIED = /permission denied/;
const REJECTIONS: readonly (readonly [RegExp, string])[] = [
  [/authentication failed|user name is empty/, CHECK_USER],
  [DENIED, 'Its user must be able to read and write every key under klamm.etcd.prefix.'],
  [/database space exceeded/, `${MAKE_ROOM} Then run \`etcdctl alarm disarm\`.`],
  [/request is too large|larger than max/, 'Its --max-request-bytes must be 524288 or more.'],
  [/too many operations/, 'Its --max-txn-ops must be 4 or more.'],
];

function accessOf({ endpoints, files, user }: EtcdConfig): Access {
  const read = (name: keyof EtcdConfig['files']): Buffer | undefined => {
    const path = files[name];
    return path === undefined ? undefined : readRegularFile(path, MAX_PEM_BYTES);
  };
  const tls = { rootCertificate: read('ca'), certChain: read('certificate'), privateKey: read('key') };
  return { tls: endpoints[0]?.startsWith('https:') ? tls : undefined, user };
}

/** The metadata store on a real etcd. It talks to one member until that fails, and then to the next. */
export class EtcdStore implements MetadataStore {
  readonly name: string;
  readonly #config: EtcdConfig;
  readonly #clock: Clock;
  #connection: Connection | undefined;
  #turn = 0;
  #rewatch: Timer | undefined;
  #isClosed = false;

  constructor(config: EtcdConfig, clock: Clock) {
    this.name = `etcd at ${config.endpoints.join(',')} under ${config.prefix}`;
    this.#config = config;
    this.#clock = clock;
    this.#connect();
  }

  /** The TLS files are read for each connection, so renewed certificates need no restart. */
  #connect(): Connection {
    const { endpoints } = this.#config;
    if (this.#isClosed) throw new Error('the connection is closed');
    this.#connection ??= new Connection(endpoints[this.#turn++ % endpoints.length] as string, accessOf(this.#config));
    return this.#connection;
  }

  async #use<T>(work: (connection: Connection) => Promise<T>, isRetry = false): Promise<T> {
    let connection: Connection | undefined;
    try {
      connection = this.#connect();
      return await work(connection);
    } catch (error) {
      const cause = messageOf(error)
        .replace(/^\d+ [A-Z_]+: /, '')
        .replace(/^(Deadline exceeded after [\d.]+s),.*/s, '$1')
        .replace(/\.? ?(Resolution note:.*)?\s*$/s, '');
      const advice = REJECTIONS.find(([pattern]) => pattern.test(cause))?.[1];
      const where = `etcd at ${connection?.endpoint ?? this.#config.endpoints.join(',')}`;
      if (connection === this.#connection && (advice === undefined || advice === CHECK_USER)) {
        this.#connection = undefined;
        connection?.close();
      }
      if (advice) throw new KlammError('KLAMM_ETCD_REFUSED', `${where} rejects the request: ${cause}. ${advice}`);
      if (STALE_TOKEN.test(cause) && !isRetry) return this.#use(work, true);
      throw new KlammError('KLAMM_ETCD_UNAVAILABLE', `${where} does not respond: ${cause}.`);
    }
  }

  #range(key: string, end?: string): { key: Buffer; rangeEnd?: Buffer } {
    const { prefix } = this.#config;
    return { key: Buffer.from(prefix + key), ...(end !== undefined && { rangeEnd: Buffer.from(prefix + end) }) };
  }

  async transact(conditions: readonly Condition[], operations: readonly Operation[]): Promise<TxnResponse> {
    const compare = conditions.map(([key, value]) => ({
      ...this.#range(key),
      ...(value === undefined
        ? { target: 'CREATE', createRevision: 0 }
        : { target: 'VALUE', value: Buffer.from(value) }),
    }));
    const success = operations.map((each) => {
      if ('get' in each) return { range: { ...this.#range(each.get, each.end), limit: each.limit } };
      if ('delete' in each) return { deleteRange: this.#range(each.delete, each.end) };
      return { put: { ...this.#range(each.put), value: Buffer.from(each.value), lease: each.lease } };
    });
    const { succeeded, header, responses } = await this.#use((connection) =>
      connection.call('KV/Txn', { compare, success }),
    );
    const entries = responses.map(({ range }) =>
      (range?.kvs ?? []).map(({ key, value, createRevision }) => ({
        key: key.toString().slice(this.#config.prefix.length),
        value,
        createRevision: Number(createRevision),
      })),
    );
    return { succeeded, revision: Number(header.revision), entries };
  }

  async grant(ttlSeconds: number): Promise<string> {
    return (await this.#use((connection) => connection.call('Lease/LeaseGrant', { ttl: ttlSeconds }))).id;
  }

  renew(lease: string, timeoutMs: number): Promise<boolean> {
    const isAlive = ({ ttl }: { ttl: string }): boolean => Number(ttl) > 0;
    return this.#use((connection) => connection.stream('Lease/LeaseKeepAlive', { id: lease }, timeoutMs, isAlive));
  }

  async revoke(lease: string): Promise<void> {
    await this.#use((connection) => connection.call('Lease/LeaseRevoke', { id: lease }));
  }

  /** Events only say that there is something to read, so a watch that broke or was compacted just begins anew. */
  watch(key: string, end: string, onChange: () => void): void {
    const onResponse = ({ canceled }: { canceled: boolean }): true | undefined => {
      onChange();
      return canceled || undefined;
    };
    const request = { create: this.#range(key, end) };
    const again = (): void => {
      if (!this.#isClosed) this.#rewatch = this.#clock.after(REWATCH_MS, () => this.watch(key, end, onChange));
    };
    this.#use((connection) => connection.stream('Watch/Watch', request, Infinity, onResponse)).then(again, again);
  }

  async compact(revision: number): Promise<void> {
    if (await this.#tryCompacting(revision)) return;
    throw new KlammError('KLAMM_ETCD_REFUSED', this.#mayNotCompact());
  }

  #mayNotCompact(): string {
    return `${this.name} does not let this broker's user compact its history. ${ROOT_COMPACTS}`;
  }

  /** Returns false if the user lacks the right to compact. */
  #tryCompacting(revision: number): Promise<boolean> {
    return this.#use(async (connection) => {
      try {
        await connection.call('KV/Compact', { revision });
      } catch (error) {
        if (DENIED.test(messageOf(error))) return false;
        if (!/has been compacted|is a future revision/.test(messageOf(error))) throw error;
      }
      return true;
    });
  }

  usage(): Promise<Usage | undefined> {
    return this.#use(async (connection) => {
      const status = await connection.call('Maintenance/Status', {}).catch((error: unknown) => {
        // Some versions of etcd give their status only to root.
        if (!DENIED.test(messageOf(error))) throw error;
      });
      const quotaBytes = Number(status?.dbSizeQuota);
      return quotaBytes > 0 ? { usedBytes: Number(status?.dbSizeInUse), quotaBytes } : undefined;
    });
  }

  async review(compactsHistory: boolean): Promise<string[]> {
    // etcd checks the right first, and then declines a revision that it has not reached.
    const isStuck = compactsHistory && !(await this.#tryCompacting(Number.MAX_SAFE_INTEGER));
    const isOpen = await this.#use((connection) => connection.isUserUnused());
    const open = `${this.name} has authentication off, so anyone who reaches it can change the cluster. klamm.etcd.username is used as soon as \`etcdctl auth enable\` has been run.`;
    return [...(isStuck ? [this.#mayNotCompact()] : []), ...(isOpen ? [open] : [])];
  }

  close(): void {
    this.#isClosed = true;
    this.#rewatch?.cancel();
    this.#connection?.close();
  }
}
