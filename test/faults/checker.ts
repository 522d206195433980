// The promises of a cluster, held against what its clients saw.
import type { History, Placed } from './history.ts';

export interface Violation {
  kind:
    | 'lost'
    | 'moved'
    | 'offset-reused'
    | 'returned'
    | 'duplicated'
    | 'reordered'
    | 'invented'
    | 'aborted-read'
    | 'torn-transaction'
    | 'unstable-read'
    | 'watermark-fell'
    | 'miscopied'
    | 'client-failed'
    | 'replicas-differ';
  detail: string;
}

const isCopy = (partition: string) => partition.startsWith('copies-');
const numberOf = (value: string) => Number(value.split(':')[1]);

/** For each key of each partition, the name of the last record that was acknowledged. */
function latestByKey({ sent }: History): Map<string, string> {
  const latest = new Map<string, string>();
  for (const [value, { partition, key, acknowledgedAt }] of sent) {
    if (key !== undefined && acknowledgedAt !== undefined) latest.set(`${partition} ${key}`, value);
  }
  return latest;
}

function* checkPromised(history: History): Generator<Violation> {
  const found = new Map<string, number>();
  for (const [partition, records] of history.final) {
    for (const { value, offset } of records) found.set(`${partition} ${value}`, offset);
  }
  const inDoubt = new Map<string, Set<boolean>>();
  const latest = latestByKey(history);
  for (const [value, { partition, transaction, acknowledgedAt, key, isTombstone }] of history.sent) {
    const offset = found.get(`${partition} ${value}`);
    const outcome = transaction && history.transactions.get(transaction);
    const isPromised = transaction ? outcome === 'committed' : acknowledgedAt !== undefined;
    const promise = `${value} was acknowledged at offset ${acknowledgedAt} of ${partition}`;
    const mayBeCompacted = key !== undefined && (isTombstone || latest.get(`${partition} ${key}`) !== value);
    const { requested } = history.deletionOf(partition);
    const mayBeDeleted = requested > 0 && (acknowledgedAt ?? 0) < requested;
    if (offset === undefined && isPromised && !mayBeCompacted && !mayBeDeleted) yield { kind: 'lost', detail: promise };
    // A retry of a batch that is no longer among the latest five is acknowledged without an offset.
    if (offset !== undefined && (acknowledgedAt ?? -1) >= 0 && offset !== acknowledgedAt) {
      yield { kind: 'moved', detail: `${promise}, and lies at ${offset}` };
    }
    if (transaction && outcome === 'committing') {
      inDoubt.set(transaction, (inDoubt.get(transaction) ?? new Set()).add(offset === undefined));
    }
  }
  for (const [transaction, fates] of inDoubt) {
    if (fates.size > 1) yield { kind: 'torn-transaction', detail: `Only a part of ${transaction} is there` };
  }
}

function* checkReading(history: History, reading: 'read' | 'final'): Generator<Violation> {
  for (const [partition, records] of history[reading]) {
    const seen = new Set<string>();
    const latest = new Map<string, number>();
    for (const { offset, value } of records) {
      const detail = `${value} at offset ${offset} of ${partition} (${reading})`;
      const [writer, number] = value.split(':');
      const sent = history.sent.get(value);
      const outcome = sent?.transaction && (history.transactions.get(sent.transaction) ?? 'aborted');
      if (!sent || (sent.partition !== partition && !isCopy(partition))) yield { kind: 'invented', detail };
      if (outcome === 'aborted') yield { kind: 'aborted-read', detail };
      if (seen.has(value)) yield { kind: 'duplicated', detail };
      else if (Number(number) < (latest.get(writer) ?? 0)) yield { kind: 'reordered', detail };
      seen.add(value);
      latest.set(writer, Number(number));
    }
  }
}

/** What was read during the faults is the start of what is there after them. */
function* checkStability({ read, final }: History): Generator<Violation> {
  for (const [partition, records] of read) {
    const later = final.get(partition) ?? [];
    const at = records.findIndex(
      ({ offset, value }, index) => later[index]?.offset !== offset || later[index].value !== value,
    );
    if (at < 0) continue;
    const [then, now] = [records[at], later[at]].map((one) => (one ? `${one.value} at ${one.offset}` : 'nothing'));
    yield { kind: 'unstable-read', detail: `${partition} gave ${then} during the faults, and ${now} after them` };
  }
}

function* checkEnds({ ends }: History): Generator<Violation> {
  for (const [partition, offsets] of ends) {
    for (const [index, offset] of offsets.entries()) {
      const before = offsets[index - 1];
      if (offset < before) yield { kind: 'watermark-fell', detail: `${partition}, from ${before} to ${offset}` };
    }
  }
}

/** An offset that a producer or a consumer has been told stands for one record for good. */
function* checkOffsets({ sent, read, final }: History): Generator<Violation> {
  const told: [string, Placed[]][] = [];
  for (const [value, { partition, acknowledgedAt: offset = -1 }] of sent) {
    if (offset >= 0) told.push([partition, [{ offset, value }]]);
  }
  const owners = new Map<string, string>();
  for (const [partition, records] of [...told, ...read, ...final]) {
    for (const { offset, value } of records) {
      const place = `Offset ${offset} of ${partition}`;
      const owner = owners.get(place) ?? value;
      if (owner !== value) yield { kind: 'offset-reused', detail: `${place} was given to ${owner} and to ${value}` };
      owners.set(place, value);
    }
  }
}

function* checkStarts({ starts }: History): Generator<Violation> {
  for (const [partition, seen] of starts) {
    // A deposed leader may not know of a deletion, so one counts from when this consumer has seen it take effect.
    let floor = 0;
    let previous = 0;
    for (const { offset, requested, acknowledged } of seen) {
      const began = `${partition} began at ${offset}`;
      if (offset !== previous && offset < floor) {
        yield { kind: 'returned', detail: `${began}, after its records below ${floor} had been deleted` };
      }
      if (offset !== previous && offset > requested) {
        yield { kind: 'lost', detail: `${began}, when only its records below ${requested} might be deleted` };
      }
      floor = Math.max(floor, Math.min(offset, acknowledged));
      previous = offset;
    }
  }
}

function* checkDeleted(history: History, partition: string, records: readonly Placed[]): Generator<Violation> {
  const { acknowledged } = history.deletionOf(partition);
  const latest = latestByKey(history);
  const held = new Map<string, Placed>();
  for (const record of records) {
    const { offset, value } = record;
    if (offset < acknowledged) {
      const detail = `${value} is at offset ${offset} of ${partition}, which was deleted below ${acknowledged}`;
      yield { kind: 'returned', detail };
    }
    const key = history.sent.get(value)?.key;
    if (key !== undefined) held.set(key, record);
  }
  for (const [key, { offset, value }] of held) {
    const last = latest.get(`${partition} ${key}`) ?? value;
    if (last !== value && history.sent.get(last)?.isTombstone && numberOf(last) > numberOf(value)) {
      const detail = `${value} at offset ${offset} of ${partition} is the value of ${key}, which ${last} deleted`;
      yield { kind: 'returned', detail };
    }
  }
}

function* checkCopies({ final }: History): Generator<Violation> {
  const numbers = new Set([...final.keys()].map((partition) => partition.split('-')[1]));
  for (const number of numbers) {
    const [original, copy] = ['plain', 'copies'].map((topic) => final.get(`${topic}-${number}`) ?? []);
    for (let index = 0; index < Math.max(original.length, copy.length); index++) {
      const [due, got] = [original[index]?.value, copy[index]?.value];
      if (due === got) continue;
      yield { kind: 'miscopied', detail: `Record ${index} of copies-${number} is ${got}, where plain has ${due}` };
      break;
    }
  }
}

/** A transaction may time out and be fenced. Nothing excuses an error of the other clients, nor these of any. */
const NEVER = /OutOfOrderSequence|UnknownProducerId|LogTruncation|OffsetOutOfRange|UnknownServer|InvalidPidMapping/;

function* checkErrors({ errors }: History): Generator<Violation> {
  for (const { client, name, message } of errors) {
    const isTransactional = ['s', 't', 'copier'].includes(client);
    if (!isTransactional || NEVER.test(name)) yield { kind: 'client-failed', detail: `${client}: ${name}: ${message}` };
  }
}

export function checkHistory(history: History): Violation[] {
  return [
    ...checkPromised(history),
    ...checkReading(history, 'final'),
    ...checkReading(history, 'read'),
    ...checkStability(history),
    ...checkEnds(history),
    ...checkOffsets(history),
    ...checkStarts(history),
    ...[...history.final].flatMap(([partition, records]) => [...checkDeleted(history, partition, records)]),
    ...checkCopies(history),
    ...checkErrors(history),
  ];
}
