// Kafka's layouts, with tagged fields of Klamm's own. Their tags are far from Kafka's, and a reader that does not know
// them skips them.

import type { Api } from './api.ts';
import type { RecordLayout } from './layout.ts';
import { ListTransactions } from './messages/list-transactions.ts';
import { WriteTxnMarkers } from './messages/write-txn-markers.ts';
import { TransactionLogValue } from './transaction-records.ts';

const { request, response } = ListTransactions;

/**
 * With `openTransactions`, a partition's leader asks a broker what its coordinator knows of them. Nothing is listed.
 */
export const CheckTransactions = {
  ...ListTransactions,
  request: {
    ...request,
    fields: {
      ...request.fields,
      openTransactions: {
        array: true,
        tag: 10_000,
        type: {
          partitionName: { type: 'string' },
          leaderEpoch: { type: 'int32' },
          producerId: { type: 'int64' },
          producerEpoch: { type: 'int16' },
          /** The transaction is still open, although the coordinator has said that it is not. */
          isConfirmed: { type: 'bool' },
        },
      },
    },
  },
  response: {
    ...response,
    fields: {
      ...response.fields,
      /** There is one verdict for each of `openTransactions`. */
      outcomes: { type: 'int8', array: true, tag: 10_000 },
      /** The partitions of __transaction_state that the outcomes speak for. */
      searched: { type: 'string', array: true, tag: 10_001 },
    },
  },
} as const satisfies Api;

const { markers } = WriteTxnMarkers.request.fields;

/** With `decidedMs`, all markers of a transaction get one timestamp, whichever broker writes them. */
export const WriteStampedMarkers = {
  ...WriteTxnMarkers,
  request: {
    ...WriteTxnMarkers.request,
    fields: {
      markers: { ...markers, type: { ...markers.type, decidedMs: { type: 'int64', tag: 10_000, default: -1 } } },
    },
  },
} as const satisfies Api;

export const StoredTransaction = {
  ...TransactionLogValue,
  fields: { ...TransactionLogValue.fields, retryEpoch: { type: 'int16', from: 1, tag: 10_000, default: -1 } },
} as const satisfies RecordLayout;
