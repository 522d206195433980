import { brokerValue } from '../../config/precedence.ts';
import { formatDuration } from '../../config/units.ts';
import type { Transaction } from '../../coordinator/transaction/transaction.ts';
import { dirNameOf } from '../../storage/format/dir-names.ts';
import type { NodeSource } from '../source/source.ts';
import type { OpenTransaction, PartitionView, TopicView } from '../source/view.ts';
import { counted } from '../words.ts';
import { type CheckContext, type Finding, fix, losing, MINUTE_MS, words } from './finding.ts';

/** Readers are held up by then, whatever timeout a producer chose. This is Kafka's default for the longest timeout. */
const MAX_OPEN_MS = 15 * MINUTE_MS;
/** The coordinator looks for timeouts only now and then, so it gets this much longer. */
const GRACE_MS = 30_000;
const TOOL = 'kafka-transactions.sh';

interface Open {
  view: PartitionView;
  open: OpenTransaction;
}

export async function hangingTransactions(
  source: NodeSource,
  topics: readonly TopicView[],
  context: CheckContext,
): Promise<Finding[]> {
  const all = topics.flatMap(({ partitions }) =>
    partitions.flatMap((view) => view.openTransactions.map((open) => ({ view, open }))),
  );
  if (all.length === 0) return [];
  const owners = new Map((await source.readTransactions()).map((owner) => [owner[1].producerId, owner]));
  return all.flatMap((each) => {
    const owner = owners.get(each.open.producerId);
    return owner?.[1].partitions.has(dirNameOf(each.view))
      ? overdue(each, owner, context)
      : orphaned(each, source, context);
  });
}

function findingFor({ view, open }: Open, ageMs: number, cause: string, fixes: Finding['fixes']): Finding {
  const { log, config } = view;
  const held = counted(log.highWatermark - Math.max(log.logStartOffset, open.firstOffset), 'offset');
  return {
    kind: 'hanging-transaction',
    severity: 'critical',
    topic: view.topic,
    title: `A transaction has been open in ${dirNameOf(view)} for ${formatDuration(ageMs)}`,
    evidence: [
      `Producer ${open.producerId} (epoch ${open.producerEpoch}) began it at offset ${open.firstOffset}. ${cause}`,
      `read_committed consumers${config.compacts ? ' and the cleaner' : ''} stop there, ${held} short of the end.`,
    ],
    fixes,
  };
}

function overdue(
  each: Open,
  [id, { startedMs, timeoutMs }]: [string, Transaction],
  { nowMs }: CheckContext,
): Finding[] {
  const ageMs = nowMs - startedMs;
  if (ageMs <= Math.min(timeoutMs + GRACE_MS, MAX_OPEN_MS)) return [];
  const outlook =
    ageMs > timeoutMs
      ? 'has passed, so a running broker should have aborted it'
      : `leaves it open for ${formatDuration(timeoutMs - ageMs)} more`;
  const cause = `Its transactional id is "${id}", whose timeout of ${formatDuration(timeoutMs)} ${outlook}.`;
  const end = words`${TOOL} forceTerminateTransaction --transactionalId ${id}`;
  return [findingFor(each, ageMs, cause, [losing(fix('Abort it in all its partitions, and fence its producer', end))])];
}

function orphaned(each: Open, { origin, cluster }: NodeSource, { nowMs, layers }: CheckContext): Finding[] {
  const { view, open } = each;
  const ageMs = nowMs - open.lastTimestamp;
  if (ageMs <= Math.min(Number(brokerValue('transaction.max.timeout.ms', layers)) + GRACE_MS, MAX_OPEN_MS)) return [];
  const abort = words`${TOOL} abort --topic ${view.topic} --partition ${view.partition} --start-offset ${open.firstOffset}`;
  const cause =
    origin === 'broker' && !cluster
      ? 'No coordinator here knows of it, so no timeout will end it.'
      : 'No coordinator here knows of it. In a cluster that may be another broker, so confirm with `kafka-transactions.sh find-hanging`.';
  return [findingFor(each, ageMs, cause, [losing(fix('Abort it', abort))])];
}
