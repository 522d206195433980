// ListPartitionReassignments, version 0. Like Kafka, it passes over unknown topics in silence.
import { ListPartitionReassignments } from '../../protocol/messages/list-partition-reassignments.ts';
import { serve } from '../api-handler.ts';

export const listPartitionReassignments = serve(ListPartitionReassignments, (request, _call, { controller }) => {
  const { topics: known } = controller.image;
  const asked =
    request.topics ??
    [...known.values()].map(({ name, partitions }) => ({ name, partitionIndexes: [...partitions.keys()] }));
  const topics = asked.flatMap(({ name, partitionIndexes }) => {
    const partitions = [...new Set(partitionIndexes)].flatMap((partitionIndex) => {
      const { replicas, adding, removing } = known.get(name)?.partitions[partitionIndex] ?? {};
      const addingReplicas = adding?.filter((id) => !removing?.includes(id));
      return adding || removing ? { partitionIndex, replicas, addingReplicas, removingReplicas: removing } : [];
    });
    return partitions.length > 0 ? { name, partitions } : [];
  });
  return { errorMessage: null, topics };
});
