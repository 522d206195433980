// A response is encoded in one go. The arrays of a large one are encoded before that, a few elements at a time.

import type { Pausable } from '../platform/time/turns.ts';
import { encode } from './codec.ts';
import { isPresent, type Layout } from './layout.ts';
import { Writer } from './writer.ts';

/** This many elements take a few milliseconds. */
const MAX_ELEMENTS_AT_ONCE = 10_000;

type Struct = Readonly<Record<string, unknown>>;

interface ArrayField {
  readonly name: string;
  readonly element: Layout;
  readonly inner: readonly ArrayField[];
  isIn(version: number): boolean;
}

const arraysByLayout = new Map<Layout, ArrayField[]>();

/** The arrays of structs, apart from tagged ones. */
function arraysIn(layout: Layout): ArrayField[] {
  let arrays = arraysByLayout.get(layout);
  if (!arrays) {
    arrays = Object.entries(layout.fields).flatMap(([name, field]) => {
      if (!field.array || typeof field.type !== 'object' || field.tag !== undefined) return [];
      const element = { ...layout, fields: field.type };
      return { name, element, inner: arraysIn(element), isIn: (version: number) => isPresent(field, version) };
    });
    arraysByLayout.set(layout, arrays);
  }
  return arrays;
}

/** Stops counting once there are too many. */
function countElements(arrays: readonly ArrayField[], struct: Struct, counted: number): number {
  let count = counted;
  for (const { name, inner } of arrays) {
    const items = struct[name] as readonly Struct[] | null | undefined;
    if (!items) continue;
    count += items.length;
    for (let at = 0; inner.length > 0 && at < items.length && count <= MAX_ELEMENTS_AT_ONCE; at++)
      count = countElements(inner, items[at] as Struct, count);
  }
  return count;
}

export function isLarge(layout: Layout, value: object): boolean {
  return countElements(arraysIn(layout), value as Struct, 0) > MAX_ELEMENTS_AT_ONCE;
}

/** Gives a copy whose arrays carry their bytes, which `encode` takes for that version. `value` may hold no slices. */
export function* encodeAhead(layout: Layout, version: number, value: object): Pausable<object> {
  const copy: Record<string, unknown> = { ...value };
  for (const { name, element, isIn } of arraysIn(layout)) {
    const items = copy[name] as readonly Struct[] | null | undefined;
    if (!items || !isIn(version)) continue;
    const writer = new Writer();
    for (const item of items) {
      encode(element, version, isLarge(element, item) ? yield* encodeAhead(element, version, item) : item, writer);
      yield;
    }
    copy[name] = Object.assign(items.slice(), { encoded: writer.bytes.subarray(0, writer.at) });
  }
  return copy;
}
