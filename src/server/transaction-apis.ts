import type { ApiHandler } from './api-handler.ts';
import { addOffsetsToTxn } from './apis/add-offsets-to-txn.ts';
import { addPartitionsToTxn } from './apis/add-partitions-to-txn.ts';
import { describeProducers } from './apis/describe-producers.ts';
import { describeTransactions } from './apis/describe-transactions.ts';
import { endTxn } from './apis/end-txn.ts';
import { listTransactions } from './apis/list-transactions.ts';
import { writeTxnMarkers } from './apis/write-txn-markers.ts';

export const TRANSACTION_HANDLERS: readonly ApiHandler[] = [
  addOffsetsToTxn,
  addPartitionsToTxn,
  describeProducers,
  describeTransactions,
  endTxn,
  listTransactions,
  writeTxnMarkers,
];
