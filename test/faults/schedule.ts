import { seededRandom } from '../support/random.ts';

export const SESSION_MS = 2000;

const NETWORK_KINDS = ['isolate', 'cut-from-brokers', 'cut-from-etcd', 'cut-one-link', 'drop-answers'] as const;
/** These need namespaces, of the network or of mounts. */
export const NAMESPACE_KINDS = [...NETWORK_KINDS, 'fill-disk'] as const;
/** Two of these at once could destroy every copy in sync, so each starts from a whole cluster and has a round alone. */
const LONE_KINDS = [
  'lose-disk',
  'lose-power',
  'strand-writes',
  'kill-all',
  'kill-all-lose-disk',
  'flip-bytes',
  'flip-silently',
  'flip-and-repair',
  'shorten-segment',
  'remove-segment',
  'remove-folder',
  'spoil-indexes',
  'spoil-checkpoints',
  'fill-disk',
  'restore-etcd',
  'toggle-tiering',
  'mistype-store',
] as const;
const OTHER_KINDS = ['kill', 'pause', 'restart', 'stop-etcd', 'pause-etcd', 'elect-preferred'] as const;
export const FAULT_KINDS = [...OTHER_KINDS, ...NETWORK_KINDS, ...LONE_KINDS];

export type FaultKind = (typeof FAULT_KINDS)[number];

export interface Fault {
  kind: FaultKind;
  /** From the start of its round. */
  afterMs: number;
  lastsMs: number;
}

export interface Round {
  /** The first hits the leader of this partition of `plain`, and the second another broker. */
  partition: number;
  faults: Fault[];
  /** Otherwise it starts while replicas may still be catching up. */
  startsInSync: boolean;
}

const isLone = (kind: FaultKind) => LONE_KINDS.some((lone) => lone === kind);
const isOnEtcd = (kind: FaultKind) => kind === 'stop-etcd' || kind === 'pause-etcd';

/** The kinds are dealt from shuffled packs, so that even a short run has many. */
export function planRounds(seed: number, count: number, kinds: readonly FaultKind[]): Round[] {
  const random = seededRandom(seed);
  const rounds: Round[] = [];
  const pack: FaultKind[] = [];
  for (let dealt = 0; dealt < count; dealt++) {
    if (pack.length === 0) pack.push(...kinds);
    const [kind] = pack.splice(random.below(pack.length), 1);
    // Most outlast a session, and the rest end before anyone gives up on the broker.
    const lastsMs = random.chance(0.75) ? SESSION_MS + 1000 + random.below(SESSION_MS) : random.below(SESSION_MS);
    const open = rounds.at(-1);
    const first = open?.faults.length === 1 ? open.faults[0] : undefined;
    const fits = first && !isLone(kind) && !isLone(first.kind) && !(isOnEtcd(kind) && isOnEtcd(first.kind));
    if (fits && random.chance(0.6)) {
      open?.faults.push({ kind, afterMs: random.below(first.lastsMs + 1), lastsMs });
    } else {
      const faults = [{ kind, afterMs: random.below(300), lastsMs }];
      rounds.push({ partition: random.below(3), faults, startsInSync: isLone(kind) || random.chance(0.5) });
    }
  }
  return rounds;
}
