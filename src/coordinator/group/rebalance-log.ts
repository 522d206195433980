// Says in the broker's log why groups rebalance. Clients decide how often that is, so the lines are bounded.

import { type LogFields, LoggerName, quoted, shortened } from '../../platform/logger.ts';
import type { Machine } from '../../platform/machine.ts';
import { Deadline } from '../../platform/time/deadline.ts';

const WINDOW_MS = 60_000;
const MAX_LINES_PER_GROUP = 20;
const MAX_LINES = 1000;

type GroupProtocol = 'classic' | 'consumer' | 'share';

/** Gives text such as `the member "a-1" (10.0.0.7, client id "a")`. */
export function memberText(id: string, { clientId, clientHost }: { clientId: string; clientHost: string }): string {
  return `the member ${quoted(id)} (${clientHost.replace(/^\//, '')}, client id ${quoted(clientId)})`;
}

export const TOPICS_CHANGED = 'the topics that it reads, or their partitions, have changed';

/** Clients may say why they join or leave. */
export const saying = (reason: string | null | undefined): string => (reason ? `, saying ${quoted(reason)}` : '');

export class RebalanceLog {
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;
  /** Only a group that has had a line in this window is here. */
  readonly #counts = new Map<string, number>();
  readonly #windowEnd: Deadline;
  #windowEndMs = -Infinity;
  #lineCount = 0;
  #omittedCount = 0;

  constructor(machine: Pick<Machine, 'clock' | 'logger'>) {
    this.#machine = machine;
    this.#windowEnd = new Deadline(machine.clock, () => this.endWindow());
  }

  /** `cause` can follow "since". */
  note(group: string, protocol: GroupProtocol, cause: string): void {
    this.#write(group, `The ${protocol} group ${quoted(group)} rebalances, since ${cause}.`, {
      event: 'rebalance',
      protocol,
    });
  }

  /** A classic group may lose members while it rebalances, which starts no other rebalance. */
  noteRemoval(group: string, memberId: string, reason: string): void {
    this.#write(group, `Removing ${quoted(memberId)} from the group ${quoted(group)}: ${reason}.`, {
      event: 'member-removed',
    });
  }

  #write(group: string, message: string, fields: LogFields): void {
    const { clock, logger } = this.#machine;
    if (clock.monotonicMs() >= this.#windowEndMs) {
      this.endWindow();
      this.#windowEndMs = clock.monotonicMs() + WINDOW_MS;
    }
    const count = (this.#counts.get(group) ?? 0) + 1;
    const hasRoom = this.#lineCount < MAX_LINES;
    if (hasRoom || count > 1) this.#counts.set(group, count);
    if (!hasRoom || count > MAX_LINES_PER_GROUP) {
      if (this.#omittedCount++ === 0) this.#windowEnd.set(this.#windowEndMs - clock.monotonicMs());
      return;
    }
    this.#lineCount++;
    logger.info(message, { logger: LoggerName.rebalance, ...fields, group: shortened(group) });
  }

  /** Tells of the lines that were left out. */
  endWindow(): void {
    const [group, count] = [...this.#counts].sort((a, b) => b[1] - a[1])[0] ?? ['', 0];
    const omitted = this.#omittedCount;
    if (omitted > 0) {
      const message = `${omitted} more lines about the last minute's rebalances are left out. The group ${quoted(group)} had most, ${count} in all.`;
      this.#machine.logger.warn(message, { logger: LoggerName.rebalance, event: 'rebalances-omitted', omitted });
    }
    this.#windowEnd.clear();
    this.#counts.clear();
    this.#lineCount = 0;
    this.#omittedCount = 0;
  }
}
