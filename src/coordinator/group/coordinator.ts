import { type GroupSettings, groupSettingsReader } from '../../config/group-configs.ts';
import { ResourceType } from '../../metadata/records.ts';
import type { CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import { CoordinatorRuntime } from '../runtime/runtime.ts';
import { offsetsRetentionMs, readGroupConfig } from './config.ts';
import { type GroupContext, GroupDeadline } from './membership.ts';
import { RebalanceLog } from './rebalance-log.ts';
import { RetentionHolds } from './retention-holds.ts';
import { type AnyGroup, GroupShard } from './shard.ts';
import { TurnBudget } from './turns.ts';

const RELOAD_AFTER_MS = 30_000;

/** Finds each group's shard, and has the shards remove the offsets that have expired or lost their topic. */
export class GroupCoordinator {
  readonly parts: CoordinatorParts;
  readonly runtime: CoordinatorRuntime<GroupShard>;
  readonly topic: InternalTopic;
  readonly holds: RetentionHolds;
  readonly #context: GroupContext;
  readonly #nextSweep: GroupDeadline;
  readonly #turns: TurnBudget;
  #isClosed = false;

  constructor(parts: CoordinatorParts, shareStates: GroupContext['shareStates']) {
    const { machine, controller, layers } = parts;
    const config = readGroupConfig(layers());
    const readSettings = groupSettingsReader(layers());
    this.parts = parts;
    this.#turns = new TurnBudget(machine.clock);
    this.#context = {
      machine,
      image: controller.image,
      config,
      rebalances: new RebalanceLog(machine),
      settingsOf: (groupId) => readSettings(controller.image.configs(ResourceType.group, groupId)),
      shareStates,
      retentionMs: () => offsetsRetentionMs(layers()),
      noteRewind: (topic) => this.holds.forget(topic),
      topicsVersion: 0,
      groupCount: 0,
      memberCount: 0,
    };
    this.runtime = new CoordinatorRuntime(parts, {
      topic: config.topic,
      contents: 'groups',
      reloadAfterMs: RELOAD_AFTER_MS,
      newShard: (log) => new GroupShard(this.#context, log),
      afterLoading: () => void this.holds.refresh(),
    });
    this.topic = this.runtime.topic;
    this.holds = new RetentionHolds(parts, this.runtime);
    this.#nextSweep = new GroupDeadline(this.#context, () => void this.#sweep());
    controller.subscribe(async ({ topicNames }) => this.#topicsChanged(topicNames));
  }

  start(): void {
    this.runtime.start();
    this.#nextSweep.set(this.#context.config.sweepIntervalMs);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#nextSweep.clear();
    await this.holds.close();
    await this.runtime.close();
    this.#context.rebalances.endWindow();
  }

  run<T>(groupId: string, action: (shard: GroupShard) => T | Promise<T>): Promise<T> {
    return this.runtime.run(groupId, action);
  }

  /** As `run`, for the requests that all of a group's members send at about one time. */
  runInTurn<T>(groupId: string, action: (shard: GroupShard) => T | Promise<T>): Promise<T> {
    return this.runtime.run(groupId, (shard) => this.#turns.spend(() => action(shard)));
  }

  /** Any broker can tell these, whichever coordinates the group. */
  settingsOf(groupId: string): GroupSettings {
    return this.#context.settingsOf(groupId);
  }

  /** `runtime.isComplete` tells whether any group is missing. */
  async list(): Promise<AnyGroup[]> {
    await this.runtime.loadAll();
    return this.runtime.shards.flatMap(({ groups }) => [...groups.values()]);
  }

  #topicsChanged(names: ReadonlySet<string>): void {
    if (names.size === 0) return;
    this.#context.topicsVersion++;
    if (!this.topic.exists || [...names].every((name) => this.#context.image.topics.has(name))) return;
    for (const shard of this.runtime.shards) shard.removeOrphaned(names);
  }

  async #sweep(): Promise<void> {
    const { machine, config } = this.#context;
    for (const shard of this.runtime.shards) {
      shard.removeExpired();
      await machine.clock.nextTurn();
    }
    if (!this.#isClosed) this.#nextSweep.set(config.sweepIntervalMs);
  }
}
