// ListTransactions, versions 0 to 2.

import { compileIdPattern } from '../../coordinator/transaction/id-pattern.ts';
import { STATES } from '../../coordinator/transaction/transaction.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import { serve } from '../api-handler.ts';

const STATE_NAMES: ReadonlySet<string> = new Set(STATES);
/** Matching gives the thread back after this long. */
const MAX_TURN_MS = 5;

export const listTransactions = serve(CheckTransactions, async (request, _call, { transactions, machine }) => {
  if (request.openTransactions.length > 0) return transactions.check(request.openTransactions);
  const { durationFilter, transactionalIdPattern } = request;
  const { clock } = machine;
  const [states, producerIds] = [new Set(request.stateFilters), new Set(request.producerIdFilters)];
  const matches = transactionalIdPattern ? compileIdPattern(transactionalIdPattern) : () => true;
  if (!matches) return { errorCode: ErrorCode.INVALID_REGULAR_EXPRESSION };
  const all = await transactions.list();
  // `kafka-transactions find-hanging` would advise an abort of whatever the listing lacks.
  const { topic } = transactions;
  if (topic.hasUnread || topic.partitions.some(({ leaderState }) => leaderState?.isSettled === false))
    return { errorCode: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS };
  const nowMs = clock.wallMs();
  const transactionStates = [];
  let turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
  for (const [transactionalId, { producerId, state, startedMs }] of all) {
    if ((producerIds.size > 0 && !producerIds.has(producerId)) || (states.size > 0 && !states.has(state))) continue;
    if (durationFilter >= 0 && nowMs - startedMs <= durationFilter) continue;
    if (matches(transactionalId)) transactionStates.push({ transactionalId, producerId, transactionState: state });
    if (clock.monotonicMs() < turnEndMs) continue;
    await clock.nextTurn();
    turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
  }
  return { unknownStateFilters: [...states].filter((name) => !STATE_NAMES.has(name)), transactionStates };
});
