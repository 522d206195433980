import { formatDuration } from '../config/units.ts';
import { durationOf } from '../library/arguments.ts';
import { KlammError } from '../platform/errors.ts';
import { systemClock } from '../platform/time/clock.ts';
import { ApiError } from '../protocol/error-codes.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';
import type { Log } from '../storage/log/log.ts';
import { extentOf, visitRecords } from './read-back.ts';
import type { Rig } from './rig.ts';
import { expectPartition } from './seeds.ts';

const POLL_MS = 5;

/** Longer than the 5 s between most clients' automatic commits. */
const DEFAULT_TIMEOUT = '10s';

export interface Wait {
  /** This completes the sentence "Waited in vain for". */
  what: string;
  timeout: unknown;
  signal: AbortSignal | undefined;
  /** What is still missing, as a sentence, or undefined once nothing is. */
  hindrance(broker: BrokerContext): Promise<string | undefined>;
}

export async function waitUntil(rig: Rig, { what, timeout, signal, hindrance }: Wait): Promise<void> {
  const timeoutMs = durationOf('timeout', timeout ?? DEFAULT_TIMEOUT);
  const deadlineMs = systemClock.monotonicMs() + timeoutMs;
  for (;;) {
    // A partition that is being made or deleted is a state to wait through.
    const missing = await rig.use(hindrance).catch((error: unknown) => {
      if (error instanceof ApiError) return error.message;
      throw error;
    });
    if (missing === undefined) return;
    if (systemClock.monotonicMs() >= deadlineMs || signal?.aborted) {
      throw new KlammError('KLAMM_TIMEOUT', `Waited ${formatDuration(timeoutMs)} in vain for ${what}. ${missing}`);
    }
    await rig.sleep(POLL_MS);
  }
}

/** Tells, each time that it is asked, what keeps a group from having caught up. */
export class GroupWatch {
  readonly #groupId: string;
  readonly #topics: readonly string[] | undefined;
  readonly #lastOffsets = new WeakMap<Log, { extent: string; offset: number }>();

  constructor(groupId: string, topics: readonly string[] | undefined) {
    this.#groupId = groupId;
    this.#topics = topics;
  }

  /** Gives undefined once the group has caught up. */
  async hindrance(broker: BrokerContext): Promise<string | undefined> {
    const { groups, replicas } = broker;
    const all = await groups.list();
    const group = all.find(({ id }) => id === this.#groupId);
    if (!group || (group.membership.isEmpty && group.offsets.isEmpty)) {
      const others = all.filter((each) => each !== group).map(({ id }) => id);
      return `It has no members and no offsets.${others.length > 0 ? ` The broker has ${others.join(', ')}.` : ''}`;
    }
    const { membership, offsets } = group;
    if (!['Stable', 'Empty'].includes(membership.state)) return `It is rebalancing (${membership.state}).`;
    const names =
      this.#topics ??
      (membership.isEmpty ? [...offsets.topics] : [...replicas.byName.keys()].filter(membership.subscriptionTest()));
    for (const name of names) {
      const topic = replicas.byName.get(name);
      if (!topic) return `There is no topic "${name}".`;
      for (const [index, partition] of topic.partitions.entries()) {
        const lastOffset = await this.#lastOffsetOf(broker, topic, index);
        const committed = offsets.get(name, index)?.committed?.offset;
        if (lastOffset < Math.max(0, committed ?? 0)) continue;
        const last = `the last record of ${partition.name} is at offset ${lastOffset}`;
        return committed === undefined
          ? `It has committed nothing, and ${last}. Does it read from the beginning, and commit?`
          : `It has committed ${committed}, and ${last}.`;
      }
    }
    return undefined;
  }

  /**
   * The last record's offset is used, and not the end offset, since markers and aborted records may come last and
   * clients differ in whether they commit those.
   */
  async #lastOffsetOf(broker: BrokerContext, topic: HostedTopic, partition: number): Promise<number> {
    const log = expectPartition(topic, partition).logFor(-1);
    const known = this.#lastOffsets.get(log);
    const last = { extent: extentOf(log), offset: -1 };
    if (known?.extent === last.extent) return known.offset;
    await visitRecords(broker, { topic, partition, isolation: 'read_committed' }, ({ offset }) => {
      last.offset = offset;
    });
    this.#lastOffsets.set(log, last);
    return last.offset;
  }
}
