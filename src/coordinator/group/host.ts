import type { MetadataImage } from '../../metadata/image.ts';
import type { Machine } from '../../platform/machine.ts';
import type { GroupConfig } from './config.ts';
import type { Change } from './records.ts';

/** What all groups of a broker share. */
export interface Shared {
  readonly machine: Machine;
  readonly image: MetadataImage;
  readonly settings: GroupConfig;
  /** Goes up whenever a topic changes. */
  topicsVersion: number;
  groupCount: number;
  /** With those that have been given an id and have not joined yet. */
  memberCount: number;
}

/** What a group needs of the partition that stores it. */
export interface Host {
  readonly shared: Shared;
  /** One batch, which has been applied when this returns. If it throws an ApiError, nothing has changed. */
  write(changes: readonly Change[]): void;
  /** For changes that may be too many for one batch, and of which any first part makes sense alone. */
  writeInParts(changes: readonly Change[]): void;
}

export interface Caller {
  clientId: string;
  clientHost: string;
}

/** Kafka shows a client's address as Java prints it, behind a slash. */
export function callerOf(call: { clientId: string | null; clientAddress: string }): Caller {
  return { clientId: call.clientId ?? '', clientHost: `/${call.clientAddress}` };
}
