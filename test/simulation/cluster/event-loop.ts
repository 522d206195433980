import type { Clock, Timer } from '../../../src/platform/time/clock.ts';

const START_WALL_MS = 1_800_000_000_000;
/** A turn takes time, so that work which only ever yields cannot hold up the timers. */
const TURN_MS = 0.02;
/** Node runs every microtask between two immediates, so one real turn can carry many events. */
const EVENTS_PER_REAL_TURN = 256;

interface Event {
  dueMs: number;
  order: number;
  callback: (() => void) | undefined;
  clock: VirtualClock;
}

const isBefore = (a: Event, b: Event) => a.dueMs < b.dueMs || (a.dueMs === b.dueMs && a.order < b.order);

/** Runs one event at a time with all the promises that it settles, and skips the time in between. */
export class EventLoop {
  nowMs = 0;
  eventCount = 0;
  /** A binary heap. A cancelled event stays in it, without its callback. */
  readonly #events: Event[] = [];
  #scheduledCount = 0;

  schedule(clock: VirtualClock, delayMs: number, callback: () => void): Timer {
    const event: Event = { dueMs: this.nowMs + delayMs, order: this.#scheduledCount++, callback, clock };
    if (delayMs < Infinity) this.#push(event);
    return {
      cancel() {
        event.callback = undefined;
      },
    };
  }

  /** Resolves once `isOver`, which is asked before each event, or when no event is left. */
  run(isOver: () => boolean): Promise<void> {
    return new Promise((resolve) => {
      let [left, hasEnded] = [0, false];
      const refill = () => {
        for (; left < EVENTS_PER_REAL_TURN; left++) setImmediate(step);
      };
      const step = () => {
        left--;
        if (hasEnded) return left === 0 && resolve();
        if (left === 0) refill();
        const event = isOver() ? undefined : this.#next();
        hasEnded = !event;
        event?.callback();
      };
      refill();
    });
  }

  #next(): Event | undefined {
    for (let event = this.#pop(); event; event = this.#pop()) {
      if (!event.callback || event.clock.isStopped) continue;
      if (event.dueMs < event.clock.pausedUntilMs) {
        this.#push(Object.assign(event, { dueMs: event.clock.pausedUntilMs, order: this.#scheduledCount++ }));
        continue;
      }
      this.nowMs = event.dueMs;
      this.eventCount++;
      return event;
    }
  }

  #push(event: Event) {
    const events = this.#events;
    let at = events.length;
    for (; at > 0 && isBefore(event, events[(at - 1) >> 1]); at = (at - 1) >> 1) events[at] = events[(at - 1) >> 1];
    events[at] = event;
  }

  #pop(): Event | undefined {
    const events = this.#events;
    const [first, last] = [events[0], events.pop()];
    if (events.length === 0) return first;
    let at = 0;
    for (let child = 1; child < events.length; at = child, child = 2 * at + 1) {
      if (child + 1 < events.length && isBefore(events[child + 1], events[child])) child++;
      if (!isBefore(events[child], last)) break;
      events[at] = events[child];
    }
    events[at] = last;
    return first;
  }
}

/** The clock of one process. Its timers never fire once it has stopped, and wait while it is paused. */
export class VirtualClock implements Clock {
  isStopped = false;
  pausedUntilMs = 0;
  readonly #loop: EventLoop;
  readonly #skewMs: number;

  constructor(loop: EventLoop, skewMs = 0) {
    this.#loop = loop;
    this.#skewMs = skewMs;
  }

  wallMs = () => START_WALL_MS + this.#skewMs + Math.floor(this.#loop.nowMs);
  monotonicMs = () => this.#loop.nowMs;
  nextTurn = () => new Promise<void>((resolve) => this.#loop.schedule(this, TURN_MS, resolve));
  /** As in Node, no timer is shorter than a millisecond. */
  after = (delayMs: number, callback: () => void) => this.#loop.schedule(this, Math.max(1, delayMs), callback);
  sleep = (delayMs: number) => new Promise<void>((resolve) => this.after(delayMs, resolve));
}
