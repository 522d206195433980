// Work that is usually short, but grows with a request or with what the broker holds.

import type { Clock } from './clock.ts';

const MAX_TURN_MS = 5;
const STARTS_PER_TURN = 200;
/** Reading the clock costs as much as a cheap step. */
const STEPS_PER_READING = 8;

/** It yields wherever other clients may be served, so it carries no check across a `yield`. */
export type Pausable<T> = Generator<undefined, T, undefined>;

/** Gives the result at once if that takes no longer than a turn. Otherwise the work goes on in later turns. */
export function inTurns<T>(clock: Clock, work: Pausable<T>): T | Promise<T> {
  const endMs = clock.monotonicMs() + MAX_TURN_MS;
  for (let count = 1; ; count++) {
    const step = work.next();
    if (step.done) return step.value;
    if (count % STEPS_PER_READING === 0 && clock.monotonicMs() > endMs) return inLaterTurns(clock, work);
  }
}

async function inLaterTurns<T>(clock: Clock, work: Pausable<T>): Promise<T> {
  await clock.nextTurn();
  return inTurns(clock, work);
}

/** As `map`, and undefined results are left out. */
export function* mapEach<T, R>(items: Iterable<T>, change: (item: T) => R | undefined): Pausable<R[]> {
  const results: R[] = [];
  for (const item of items) {
    const result = change(item);
    if (result !== undefined) results.push(result);
    yield;
  }
  return results;
}

/** As `Promise.all` over `start`'s results. It goes by count, since their work may lie behind an `await`. */
export function allInTurns<T, R>(
  clock: Clock,
  items: readonly T[],
  start: (item: T) => R,
  countOf: (item: T) => number = () => 1,
): Promise<Awaited<R>[]> {
  const chunks: T[][] = [[]];
  let count = 0;
  for (const item of items) {
    if (count >= STARTS_PER_TURN) {
      chunks.push([]);
      count = 0;
    }
    chunks.at(-1)?.push(item);
    count += countOf(item);
  }
  return chunks.length > 1 ? allInLaterTurns(clock, chunks, start) : Promise.all(items.map(start));
}

async function allInLaterTurns<T, R>(clock: Clock, chunks: T[][], start: (item: T) => R): Promise<Awaited<R>[]> {
  const started: Promise<Awaited<R>[]>[] = [];
  for (const chunk of chunks) {
    await clock.nextTurn();
    const all = Promise.all(chunk.map(start));
    // A rejection is met below.
    all.catch(() => {});
    started.push(all);
  }
  return ([] as Awaited<R>[]).concat(...(await Promise.all(started)));
}

/** Gives the work's result as the one field of an object. */
export function* into<Name extends string, T>(name: Name, work: Pausable<T>): Pausable<Record<Name, T>> {
  return { [name]: yield* work } as Record<Name, T>;
}
