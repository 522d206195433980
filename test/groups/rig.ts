import { onTestFinished } from 'vitest';
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import type { Settings } from '../support/broker-requests.ts';
import { testMachine } from '../support/test-machine.ts';
import { GroupRequests } from './requests.ts';

export const OFFSETS_TOPIC = '__consumer_offsets';

/** A broker in memory with the topic `t` of four partitions. Its groups' requests follow it through restarts. */
export class Rig {
  broker!: MemoryBroker;
  readonly group = this.groupNamed('g');
  #settings: Settings = {};

  static async open(settings: Settings = {}, seed = 1) {
    const rig = new Rig();
    rig.#settings = { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1, ...settings };
    rig.broker = await MemoryBroker.open(testMachine({ seed }), rig.#settings);
    onTestFinished(() => rig.broker.node.close());
    await rig.broker.createTopic('t', {}, 4);
    await rig.group.ready();
    return rig;
  }

  get clock() {
    return this.broker.machine.clock;
  }

  groupNamed(groupId: string) {
    const send: OutboundConnection['send'] = (api, version, body) => this.broker.send(api, version, body);
    return new GroupRequests({ send }, groupId);
  }

  async restart(settings: Settings = {}) {
    await this.broker.node.close();
    this.#settings = { ...this.#settings, ...settings };
    this.broker = await MemoryBroker.open(this.broker.machine, this.#settings);
  }

  /** The old broker's timers stay on the old clock, which stands still from now on. */
  async kill() {
    const { disk, random, clock } = this.broker.machine;
    const machine = testMachine({ random, disk: disk.kill() });
    machine.clock.jump(clock.wallMs() - machine.clock.wallMs());
    this.broker = await MemoryBroker.open(machine, this.#settings);
  }

  /**
   * Has the groups' log rolled and compacted all the time, with tombstones and markers dropped as soon as they may be.
   */
  compactEagerly() {
    const eager = { 'segment.ms': 1000, 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 0 };
    return this.broker.configure(OFFSETS_TOPIC, eager);
  }

  /** Whether the groups' log has lost its first record to compaction. */
  async isCompacted() {
    const { records } = await this.broker.fetch(OFFSETS_TOPIC, 0);
    return records !== null && records.readBigInt64BE(0) > 0;
  }
}

export const QUICK_CLEANER = {
  'log.initial.task.delay.ms': 0,
  'log.cleaner.backoff.ms': 2000,
  'log.cleaner.dedupe.buffer.size': 1_100_000,
};
