import type { Entry } from '../../platform/stores/metadata-store.ts';
import type { LogEnd } from '../decisions/election.ts';
import { Key } from './layout.ts';

export type LogEnds = Record<string, LogEnd | null>;

function byNode(state: readonly Entry[], dir: string): Map<number, string> {
  const entries = state.filter(({ key }) => key.startsWith(dir));
  entries.sort((a, b) => a.createRevision - b.createRevision);
  return new Map(entries.map(({ key, value }) => [Number(key.slice(dir.length)), value.toString()]));
}

/** What the brokers' leases held at one moment. */
export class RegisteredBrokers {
  /** The value of each broker's session, the oldest first. */
  readonly sessions: ReadonlyMap<number, string>;
  readonly reports: ReadonlyMap<number, string>;
  readonly #ends = new Map<number, LogEnds>();

  constructor(state: readonly Entry[]) {
    this.sessions = byNode(state, Key.sessions);
    this.reports = byNode(state, Key.ends);
  }

  get ids(): number[] {
    return [...this.sessions.keys()];
  }

  logEndOf(brokerId: number, key: string): LogEnd | null | undefined {
    const ends: LogEnds = this.#ends.get(brokerId) ?? JSON.parse(this.reports.get(brokerId) ?? '{}');
    this.#ends.set(brokerId, ends);
    return ends[key];
  }
}
