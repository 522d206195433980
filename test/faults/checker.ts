// The promises of a cluster, held against what its clients saw.
import { readHeader } from '../../src/record/header.ts';
import { splitBatches } from '../support/wire-batches.ts';
import type { History } from './history.ts';

export interface Violation {
  kind:
    | 'lost'
    | 'moved'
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

function* checkPromised(history: History): Generator<Violation> {
  const found = new Map<string, number>();
  for (const [partition, records] of history.final) {
    for (const { value, offset } of records) found.set(`${partition} ${value}`, offset);
  }
  const inDoubt = new Map<string, Set<boolean>>();
  for (const [value, { partition, transaction, acknowledgedAt }] of history.sent) {
    const offset = found.get(`${partition} ${value}`);
    const outcome = transaction && history.transactions.get(transaction);
    const isPromised = transaction ? outcome === 'committed' : acknowledgedAt !== undefined;
    const promise = `${value} was acknowledged at offset ${acknowledgedAt} of ${partition}`;
    if (offset === undefined && isPromised) yield { kind: 'lost', detail: promise };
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
    ...checkCopies(history),
    ...checkErrors(history),
  ];
}

/** Takes each broker's log of one partition, with its segments joined, since replicas roll at different offsets. */
export function checkReplicas(partition: string, logs: readonly Buffer[]): Violation[] {
  if (logs.every((log) => log.equals(logs[0]))) return [];
  const batches = logs.map(splitBatches);
  const longest = batches.reduce((a, b) => (b.length > a.length ? b : a));
  const at = longest.findIndex((batch, index) => batches.some((own) => !own[index]?.equals(batch)));
  const where = at < 0 ? 'after its last whole batch' : `from offset ${readHeader(longest[at], 0).baseOffset}`;
  return [{ kind: 'replicas-differ', detail: `${partition}, ${where}; sizes ${logs.map(({ length }) => length)}` }];
}
