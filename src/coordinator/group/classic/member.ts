import type { ResponseOf } from '../../../protocol/api.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import type { JoinGroup } from '../../../protocol/messages/join-group.ts';
import type { SyncGroup } from '../../../protocol/messages/sync-group.ts';
import { Reader } from '../../../protocol/reader.ts';
import type { Session } from '../deadline.ts';
import type { Caller } from '../host.ts';
import type { ValueOf } from '../records.ts';

export type JoinResult = ResponseOf<typeof JoinGroup>;
export type SyncResult = ResponseOf<typeof SyncGroup>;

export const NO_BYTES: Buffer = Buffer.alloc(0);

/** What a member says of itself each time that it joins. */
export interface Terms extends Caller {
  sessionTimeoutMs: number;
  rebalanceTimeoutMs: number;
  /** Metadata by protocol name, the most wanted first. */
  protocols: ReadonlyMap<string, Buffer>;
}

/** A request that waits for the rest of the group. */
export class Waiting<Response extends { errorCode?: number | undefined }> {
  #resolve: ((response: Response | { errorCode: number }) => void) | undefined;

  get isWaiting(): boolean {
    return this.#resolve !== undefined;
  }

  /** An earlier request of the same member is sent away, so that its connection does not hang. */
  wait(): Promise<Response | { errorCode: number }> {
    this.response({ errorCode: ErrorCode.REBALANCE_IN_PROGRESS });
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  response(response: Response | { errorCode: number }): void {
    this.#resolve?.(response);
    this.#resolve = undefined;
  }
}

export interface ClassicMember {
  id: string;
  readonly instanceId: string | null;
  terms: Terms;
  assignment: Buffer;
  /** It has not been in a generation yet. */
  isNew: boolean;
  /** It is in the current generation, and has not asked for its assignment. */
  owesSync: boolean;
  readonly session: Session;
  readonly join: Waiting<JoinResult>;
  readonly sync: Waiting<SyncResult>;
}

export function hasSameProtocols(a: Terms, b: Terms): boolean {
  const isSame = ([name, metadata]: [string, Buffer]): boolean => b.protocols.get(name)?.equals(metadata) ?? false;
  return a.protocols.size === b.protocols.size && [...a.protocols].every(isSame);
}

/** In every version, a consumer's metadata opens with that version and the topics. Undefined if this does not. */
export function topicsIn(metadata: Buffer): string[] | undefined {
  try {
    const reader = new Reader(metadata, 2);
    const topics: string[] = [];
    for (let left = reader.int32(); left > 0; left--) topics.push(reader.text(reader.int16()) ?? '');
    return topics;
  } catch {
    return undefined;
  }
}

type StoredMember = ValueOf<'classic'>['members'][number];

export function storedMember({ id, instanceId, terms, assignment }: ClassicMember, subscription: Buffer): StoredMember {
  const { clientId, clientHost, rebalanceTimeoutMs: rebalanceTimeout, sessionTimeoutMs: sessionTimeout } = terms;
  const identity = { memberId: id, groupInstanceId: instanceId, clientId, clientHost };
  return { ...identity, rebalanceTimeout, sessionTimeout, subscription, assignment };
}

/** Only the protocol that the group chose is stored. */
export function termsOf(stored: StoredMember, protocolName: string): Terms {
  const { clientId, clientHost, sessionTimeout: sessionTimeoutMs, rebalanceTimeout } = stored;
  const rebalanceTimeoutMs = rebalanceTimeout === -1 ? sessionTimeoutMs : rebalanceTimeout;
  const protocols = new Map([[protocolName, stored.subscription]]);
  return { clientId, clientHost, sessionTimeoutMs, rebalanceTimeoutMs, protocols };
}
