import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { GroupRequests } from '../groups/requests.ts';
import { until } from '../support/until.ts';
import type { Stage } from './harness/stage.ts';

const GROUP_RESOURCE = 32;
const GENERATED_ID = /^(.*-[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})$/;

/** A scenario's group. In the transcript its members are m1, m2 and so on, in the order that they first appear. */
export class StagedGroup extends GroupRequests {
  readonly topic: string;
  readonly #stage: Stage;
  readonly #names = new Map<string, string>();

  constructor(stage: Stage, topic: string) {
    super(stage, `${topic}-group`);
    this.topic = topic;
    this.#stage = stage;
    this.#names.set(this.groupId, 'the group');
  }

  /** With a topic of its own. */
  static async on(stage: Stage, partitionCount = 1) {
    return new StagedGroup(stage, await stage.topic({}, partitionCount)).ready();
  }

  /** Has Kafka compute each target at once, as Klamm does by default. */
  static async forConsumers(stage: Stage, partitionCount = 1) {
    const group = await StagedGroup.on(stage, partitionCount);
    const configs = [{ name: 'consumer.assignment.interval.ms', value: '0' }];
    const resources = [{ resourceType: GROUP_RESOURCE, resourceName: group.groupId, configs }];
    await stage.send(IncrementalAlterConfigs, 1, { resources });
    await stage.catchUp();
    return group;
  }

  /** For a request that will wait, and so hold up its connection. */
  async aside() {
    return new GroupRequests(await this.#stage.broker.connect(), this.groupId);
  }

  async untilItHas(memberCount: number, groupState = 'PreparingRebalance') {
    await until(`${memberCount} members in ${groupState}`, async () => {
      const described = await this.describe();
      return described.members.length === memberCount && described.groupState === groupState;
    });
  }

  /** For an id that the broker has made up. */
  name(memberId: string, name: string) {
    this.#names.set(memberId, name);
  }

  note(label: string, response: unknown) {
    this.#stage.note(label, this.#plain(response));
  }

  check(label: string, response: unknown, expected: unknown) {
    this.#stage.check(label, this.#plain(response), expected);
  }

  #plain(value: unknown): unknown {
    if (typeof value === 'string') {
      if (GENERATED_ID.test(value) && !this.#names.has(value)) this.#names.set(value, `m${this.#names.size}`);
      return this.#names.get(value) ?? value;
    }
    if (Buffer.isBuffer(value)) return value.toString();
    if (Array.isArray(value)) {
      const items = value.map((item) => this.#plain(item)) as { memberId?: string }[];
      if (items.every((item) => typeof item === 'number')) return (items as number[]).sort((a, b) => a - b);
      return items.sort((a, b) => (a?.memberId ?? '').localeCompare(b?.memberId ?? '', 'en'));
    }
    if (typeof value !== 'object' || value === null) return value;
    const fields = Object.entries(value).filter(([name]) => name !== 'clientHost');
    return Object.fromEntries(fields.map(([name, field]) => [name, this.#plain(field)]));
  }
}
