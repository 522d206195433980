// ListPartitionReassignments, version 0. `kafka-topics --describe` asks it.
import { ListPartitionReassignments } from '../../protocol/messages/list-partition-reassignments.ts';
import { serve } from '../api-handler.ts';

/** A single node has nowhere to move a partition to. Like Kafka, it passes over unknown topics in silence. */
export const listPartitionReassignments = serve(ListPartitionReassignments, () => ({ errorMessage: null, topics: [] }));
