import { splitList } from '../config/definition.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { ResourceType } from '../metadata/records.ts';
import type { Clock } from '../platform/time/clock.ts';
import { RateLimiter } from '../platform/time/rate-limiter.ts';
import type { Partition } from './partition.ts';

/** The rate for this long may be used at once. */
const BURST_MS = 1000;

/** Limits the replication of followers that are not in sync, on the leader's side or on the follower's. */
export class ReplicationThrottle extends RateLimiter {
  readonly #configName: string;
  readonly #nodeId: number;
  readonly #image: MetadataImage;
  readonly #parsed = new WeakMap<ReadonlyMap<string, string>, ReadonlySet<string>>();

  constructor(side: 'leader' | 'follower', nodeId: number, image: MetadataImage, clock: Clock) {
    super(clock, BURST_MS);
    this.#configName = `${side}.replication.throttled.replicas`;
    this.#nodeId = nodeId;
    this.#image = image;
  }

  appliesTo(partition: Partition, followerId: number): boolean {
    if (this.bytesPerSecond === Infinity || partition.image.isr.includes(followerId)) return false;
    const configs = this.#image.configs(ResourceType.topic, partition.topic.name);
    const listed = this.#parsed.get(configs) ?? new Set(splitList(configs.get(this.#configName) ?? ''));
    this.#parsed.set(configs, listed);
    return listed.has('*') || listed.has(`${partition.index}:${this.#nodeId}`);
  }
}
