// What the remote tier needs of the broker around it.

import type { CleanerConfig } from '../../config/broker-config.ts';
import type { RemoteConfig } from '../../config/remote-config.ts';
import type { RemoteMode } from '../../config/remote-marks.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Schedule } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { StoredLog } from '../manager/stored-log.ts';
import type { RemoteIo } from './io/remote-io.ts';
import type { OwnerNote } from './ownership.ts';
import type { TopicNote } from './remote-topics.ts';

export interface TopicState {
  readonly id: Uuid;
  readonly mode: RemoteMode;
  /** Only a tiered topic has a note. */
  readonly note: TopicNote | undefined;
  readonly logs: readonly StoredLog[];
}

export interface RemoteLogManagerParts {
  machine: Machine;
  io: RemoteIo;
  config: RemoteConfig;
  clusterId: string;
  /** The log directory that holds the metadata. */
  directory: { readonly path: string; readonly id: Uuid };
  /** Remote storage is off for this broker. Then `io` only fails, and the catalogs tell what is out of reach. */
  isOff: boolean;
  /** No topic was tiered before the first update. */
  wasUntiered: boolean;
  /** Gives every topic, as the metadata has it now. */
  topics(): TopicState[];
  isDeleted(topicId: Uuid): boolean;
  isDeletionHeld(): boolean;
  /** The store id that the metadata names, if any. */
  storeId(): string | undefined;
  /** Writes the store id to the metadata, unless another broker has written one first. */
  nameStore(storeId: string): Promise<void>;
  /** This is set only in a cluster. See `RemoteLogTaskParts.term`. */
  termOf?: ((stored: StoredLog) => unknown) | undefined;
  describeNode(): Omit<OwnerNote, 'beat'>;
  cleanerConfig(): CleanerConfig;
  /** A broker of an earlier release would take a segment that several have replaced for lost. */
  maySplit(): boolean;
}

export function scheduleOf(config: RemoteConfig): Schedule {
  return { firstDelayMs: 0, intervalMs: config.taskIntervalMs, retry: config };
}
