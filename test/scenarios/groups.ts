import { cleaner } from './cleaner.ts';
import { compression } from './compression.ts';
import { connections } from './connections.ts';
import { deleteRecords } from './delete-records.ts';
import { discovery } from './discovery.ts';
import { fetch } from './fetch.ts';
import { fetchSessions } from './fetch-sessions.ts';
import { groupClassic } from './group-classic.ts';
import { groupConsumer } from './group-consumer.ts';
import { groupMigration } from './group-migration.ts';
import { groupOffsets } from './group-offsets.ts';
import type { Scenarios } from './harness/stage.ts';
import { histories } from './histories.ts';
import { leaderEpochs } from './leader-epochs.ts';
import { listOffsets } from './list-offsets.ts';
import { produce } from './produce.ts';
import { produceFaults } from './produce-faults.ts';
import { producers } from './producers.ts';
import { recovery } from './recovery.ts';
import { retention } from './retention.ts';
import { shareDelivery } from './share-delivery.ts';
import { shareGroups } from './share-groups.ts';
import { singleNode } from './single-node.ts';
import { tombstones } from './tombstones.ts';
import { transactionLogs } from './transaction-logs.ts';
import { transactionRequests } from './transaction-requests.ts';

/** Each group's pinned transcripts are in answers/, under its name here. */
export const GROUPS: Record<string, Scenarios> = {
  cleaner,
  compression,
  connections,
  'delete-records': deleteRecords,
  discovery,
  fetch,
  'fetch-sessions': fetchSessions,
  'group-classic': groupClassic,
  'group-consumer': groupConsumer,
  'group-migration': groupMigration,
  'group-offsets': groupOffsets,
  histories,
  'leader-epochs': leaderEpochs,
  'list-offsets': listOffsets,
  produce,
  'produce-faults': produceFaults,
  producers,
  recovery,
  retention,
  'share-delivery': shareDelivery,
  'share-groups': shareGroups,
  'single-node': singleNode,
  tombstones,
  'transaction-logs': transactionLogs,
  'transaction-requests': transactionRequests,
};

export const ALL_SCENARIOS: Scenarios = Object.assign({}, ...Object.values(GROUPS));
