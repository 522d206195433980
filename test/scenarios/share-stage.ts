import { EARLIEST, ShareGroupRequests, ShareReader } from '../share/requests.ts';
import type { Settings } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import type { Stage } from './harness/stage.ts';

/** A scenario's share group, with a topic of its own. */
export class StagedShares {
  readonly topic: string;
  readonly topicId: string;
  readonly groupId: string;
  readonly #stage: Stage;

  constructor(stage: Stage, topic: string) {
    this.#stage = stage;
    this.topic = topic;
    this.topicId = stage.idOf(topic);
    this.groupId = `${topic}-shares`;
  }

  /** The group does not exist yet. Kafka is made to compute each target at once, as Klamm does. */
  static async configured(stage: Stage, settings: Settings = {}, partitionCount = 1, topicSettings: Settings = {}) {
    const shares = new StagedShares(stage, await stage.topic(topicSettings, partitionCount));
    await shares.group.ready();
    await shares.configure({ ...EARLIEST, 'share.assignment.interval.ms': 0, ...settings });
    return shares;
  }

  /** The group has a state in its topic, and no members: fetches need none. */
  static async on(stage: Stage, settings: Settings = {}, topicSettings: Settings = {}) {
    const shares = await StagedShares.configured(stage, settings, 1, topicSettings);
    await shares.group.untilAssigned('first', [shares.topic]);
    await shares.group.shareBeat('first', -1);
    return shares;
  }

  /** The stage has a new connection after each restart. */
  get group() {
    return new ShareGroupRequests(this.#stage, this.groupId);
  }

  async configure(settings: Settings) {
    const { errorCode, errorMessage } = await this.group.configure(settings);
    if (errorCode) throw new Error(`Configuring the group gave error ${errorCode}: ${errorMessage}`);
    await this.#stage.catchUp();
  }

  /** Each has a connection of its own, since Kafka keeps one session for a connection. */
  async reader(memberId: string, partition = 0) {
    return new ShareReader(await this.#stage.broker.connect(), this.groupId, memberId, this.topicId, partition);
  }

  /** Kafka stores some changes after it has responded, and a new start offset only with the change after it. */
  async untilAt(label: string, expected: { startOffset: number; lag: number }) {
    const { kind } = this.#stage;
    const isThere = ({ startOffset, lag }: typeof expected) =>
      lag === expected.lag && (kind === 'kafka' || startOffset === expected.startOffset);
    let found = expected;
    await until(label, async () => {
      found = await this.group.startIn(this.topic);
      return isThere(found);
    }).catch((error) => Promise.reject(new Error(`${error.message}: ${JSON.stringify(found)}`)));
    this.#stage.note(`${label}, with a lag of`, found.lag);
  }

  /** The same response for any group's name and any client's address. */
  plain(response: unknown): unknown {
    return JSON.parse(
      JSON.stringify(response, (name, value) =>
        name === 'clientHost' ? undefined : value === this.groupId ? 'the group' : value,
      ),
    );
  }
}
