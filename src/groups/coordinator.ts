import { type CoordinatorParts, InternalTopic } from '../replication/internal-topic.ts';

export class GroupCoordinator {
  readonly topic: InternalTopic;

  constructor(parts: CoordinatorParts) {
    const settings = { 'cleanup.policy': 'compact' };
    this.topic = new InternalTopic(parts, {
      name: '__consumer_offsets',
      partitionCount: 50,
      replicationFactor: 1,
      settings,
      codec: 'none',
    });
  }

  start(): void {}

  async close(): Promise<void> {}
}
