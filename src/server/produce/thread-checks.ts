// A network thread checks batches ahead of the owner, with the same `checkBatch`, and marks those that pass unchanged.
// The owner checks whatever has no mark, so it alone rejects, stamps or compresses a batch anew.
//
// A thread gets a topic's rules for one connection, and only once the owner has let it write to that topic.
// So no client has work done before its ACL is checked. A mark names its rules, and counts only while they are the log's.

import type { Inspector } from '../../platform/net/threads/serve-sockets.ts';
import type { ThreadSocket } from '../../platform/net/threads/thread-socket.ts';
import { systemClock } from '../../platform/time/clock.ts';
import { decode } from '../../protocol/codec.ts';
import { readRequestHeader } from '../../protocol/header.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { Reader } from '../../protocol/reader.ts';
import { type BatchRules, checkBatch } from '../../record/check.ts';
import { At, Attribute, CODECS, HEADER_BYTES } from '../../record/header.ts';

/** Records that inflate to more than this are checked on a worker. */
export const MAX_INLINE_INFLATE_BYTES = 2 << 20;
/** After this long in one turn, a thread leaves a connection's batches to the owner, which has workers for them. */
const MAX_TURN_MS = 20;
/** A connection that has written to more topics starts afresh. */
const MAX_GRANTS = 1024;

/** The topic is a name or an id, as the requests have it. Without a grant, the thread forgets all. */
type Note = { topic: string; id: number; rules: BatchRules } | undefined;

const ruleIds = new WeakMap<BatchRules, number>();
let ruleCount = 0;
/** The id of the rules that each socket's thread has for each topic. */
const grants = new WeakMap<ThreadSocket, Map<string, number>>();

export function keepsCodec(batch: Buffer, { compressionType }: BatchRules): boolean {
  return (
    compressionType === 'producer' || compressionType === CODECS[batch.readInt16BE(At.attributes) & Attribute.codec]
  );
}

export function hasPassedOn(thread: ThreadSocket, batch: Buffer, rules: BatchRules): boolean {
  const mark = thread.markOn(batch);
  return mark !== undefined && mark === ruleIds.get(rules);
}

/** The connection must have the right to write to the topic. */
export function grantChecks(thread: ThreadSocket, topic: string, rules: BatchRules): void {
  // Every batch of such a topic is changed.
  if (rules.timestampType === 'LogAppendTime') return;
  if (!ruleIds.has(rules)) ruleIds.set(rules, ruleCount++);
  const id = ruleIds.get(rules) as number;
  if (grants.get(thread)?.get(topic) === id) return;
  if (grants.get(thread)?.size === MAX_GRANTS) revokeChecks(thread);
  grants.set(thread, (grants.get(thread) ?? new Map()).set(topic, id));
  thread.tell({ topic, id, rules } satisfies Note);
}

export function revokeChecks(thread: ThreadSocket): void {
  if (grants.delete(thread)) thread.tell(undefined satisfies Note);
}

const headerAsSent = Buffer.alloc(HEADER_BYTES);

/** The thread's side, for one connection. */
export class ProduceInspector implements Inspector {
  readonly #grants = new Map<string, { id: number; rules: BatchRules }>();

  get isActive(): boolean {
    return this.#grants.size > 0;
  }

  note(note: Note): void {
    if (note) this.#grants.set(note.topic, note);
    else this.#grants.clear();
  }

  inspect(bytes: Buffer, at: number, end: number, startedMs: number, mark: (batch: Buffer, id: number) => void): void {
    try {
      const reader = new Reader(bytes, at, end);
      if (reader.int16() !== Produce.key) return;
      const version = reader.int16();
      if (version < Produce.minVersion || version > Produce.maxVersion) return;
      readRequestHeader(reader, Produce, version);
      for (const { name, topicId, partitionData } of decode(Produce.request, version, reader).topicData) {
        const grant = this.#grants.get(name || topicId);
        if (!grant) continue;
        for (const { records } of partitionData) {
          if (systemClock.monotonicMs() - startedMs > MAX_TURN_MS) return;
          if (records && passesUnchanged(records, grant.rules)) mark(records, grant.id);
        }
      }
    } catch {
      // The owner finds the same fault, and responds to it.
    }
  }
}

function passesUnchanged(records: Buffer, rules: BatchRules): boolean {
  if (!keepsCodec(records, rules)) return false;
  records.copy(headerAsSent, 0, 0, HEADER_BYTES);
  const checked = checkBatch(records, rules, systemClock.wallMs(), MAX_INLINE_INFLATE_BYTES);
  return checked?.bytes.buffer === records.buffer && headerAsSent.compare(records, 0, HEADER_BYTES) === 0;
}
