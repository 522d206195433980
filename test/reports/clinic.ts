// A broker on a machine in memory, whose clock tests move, with real sockets so that real commands can reach it.

import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { startBroker } from '../../src/node/start-broker.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { buildBatch } from '../../src/record/build.ts';
import { examine } from '../../src/reports/doctor/examine.ts';
import type { Finding, FindingKind, Fix } from '../../src/reports/doctor/finding.ts';
import { type ExplainRequest, explainTopic } from '../../src/reports/explain/topic.ts';
import { brokerSource } from '../../src/reports/source/broker.ts';
import { directorySource } from '../../src/reports/source/directory.ts';
import type { BrokerContext } from '../../src/server/context.ts';
import { GroupRequests } from '../groups/requests.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import type { Settings } from '../support/broker-requests.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { testMachine } from '../support/test-machine.ts';

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const MIB = 1024 * 1024;
export const CHECK_MS = 1000;
export const TIERED = {
  'remote.log.storage.system.enable': true,
  'klamm.remote.url': 'file:///store',
  'remote.log.manager.task.interval.ms': CHECK_MS,
};

const KLAMM = fileURLToPath(new URL('../../bin/klamm.js', import.meta.url));

export const klamm = (...words: readonly string[]) => runCommand([process.execPath, KLAMM, ...words]);

export class Clinic extends MemoryBroker {
  address = '';
  httpAddress = '';
  settings: ReadonlyMap<string, string> = new Map();

  /** It is closed when the test ends. */
  static async start(more: Settings = {}, machine = testMachine()) {
    const all = {
      'log.dirs': '/data',
      listeners: 'PLAINTEXT://127.0.0.1:0',
      'klamm.http.listener': '127.0.0.1:0',
      'log.initial.task.delay.ms': 0,
      'log.retention.check.interval.ms': CHECK_MS,
      'log.cleaner.backoff.ms': CHECK_MS,
      'log.cleaner.dedupe.buffer.size': 4 * MIB,
      'offsets.topic.num.partitions': 2,
      'offsets.retention.minutes': 1_000_000,
      'transaction.state.log.num.partitions': 2,
      ...more,
    };
    const settings = new Map(Object.entries(all).map(([name, value]) => [name, `${value}`]));
    machine.disk.makeDirectory('/store');
    let broker!: BrokerContext;
    const running = await startBroker({
      // Commands reach the broker from other processes.
      machine: { ...machine, network: nodeNetwork },
      settings,
      descriptorLimit: 1024,
      handlersFor(context) {
        broker = context;
        return undefined as never;
      },
    });
    onTestFinished(() => running.close());
    const address = `127.0.0.1:${running.addresses[0].port}`;
    const httpAddress = `127.0.0.1:${running.httpAddress?.port}`;
    return Object.assign(new Clinic(machine, { broker, close: running.close }), { address, httpAddress, settings });
  }

  get nowMs() {
    return this.machine.clock.wallMs();
  }

  get source() {
    return brokerSource(this.node.broker);
  }

  /** The same data as the files alone tell it. */
  get files() {
    const { disk, clock } = this.machine;
    return directorySource({ disk, clock, path: '/data', settings: this.settings });
  }

  explain(topic: string, request: Partial<ExplainRequest> = {}) {
    return explainTopic(this.source, { topic, ...request });
  }

  /** Lets this much time go by, of which the broker lives through the last two checks. */
  async pass(durationMs = 2 * CHECK_MS) {
    const livedMs = Math.min(durationMs, 2 * CHECK_MS);
    this.machine.clock.jump(durationMs - livedMs);
    await this.machine.clock.advance(livedMs);
  }

  /** One batch, stamped now. */
  write(
    topic: string,
    { count = 1, valueBytes = 100, partition = 0, atMs = this.nowMs, key = (_: number) => 'k' } = {},
  ) {
    const value = Buffer.alloc(valueBytes, 'v');
    const records = Array.from({ length: count }, (_, index) => ({
      key: Buffer.from(key(index)),
      value,
      timestamp: atMs,
    }));
    return this.append(topic, buildBatch(records, {}), partition);
  }

  async commit(group: string, topic: string, offset: number, partition = 0) {
    const requests = await new GroupRequests(this, group).ready();
    expect(await requests.commit(topic, offset, { partition })).toBe(0);
  }

  run(...words: readonly string[]) {
    return klamm(...words, '--bootstrap-server', this.address);
  }

  async findings() {
    return (await examine(this.source)).findings;
  }

  /** Expects this finding and no other. */
  async diagnose(kind: FindingKind): Promise<Finding> {
    const findings = await this.findings();
    expect(findings.map((finding) => finding.kind)).toEqual([kind]);
    return findings[0];
  }

  /** Runs a fix's commands as they are given. */
  async apply({ commands }: Fix) {
    expect(commands.length).toBeGreaterThan(0);
    for (const [program, ...words] of commands) {
      expect(program).toBe('klamm');
      await outputOf(this.run(...words));
    }
    await this.pass();
  }

  async expectHealthy() {
    expect(await this.findings()).toEqual([]);
  }
}
