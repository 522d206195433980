import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { DescribeQuorum } from '../../src/protocol/messages/describe-quorum.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import type { BrokerCluster } from '../../test/support/cluster.ts';
import { until } from '../../test/support/until.ts';
import { eventBatch } from '../load/events.ts';
import { secondsOf } from '../usage.ts';
import { type ClusterLine, DEFAULTS, TWO_IN_SYNC } from './line.ts';

const EQUAL_SESSIONS = { 'broker.session.timeout.ms': 3000, 'broker.heartbeat.interval.ms': 500 };
const POLLING = { everyMs: 5, timeoutMs: 120_000 };

/** A broker that is not the active controller, whose loss would cost Kafka an election of its own first. */
export async function plainBrokerOf({ firstRunning: broker }: BrokerCluster): Promise<number> {
  const topics = [{ topicName: '__cluster_metadata', partitions: [{ partitionIndex: 0 }] }];
  const controllerId =
    broker.kind === 'kafka'
      ? (await broker.send(DescribeQuorum, 1, { topics })).topics[0].partitions[0].leaderId
      : (await broker.send(Metadata, 12, { topics: [] })).controllerId;
  return (controllerId % 3) + 1;
}

let topicCount = 0;

/** From the blow to the next acknowledged write, for a client that asks a survivor for the leader every 5 ms. */
function line(name: string, what: string, settings: ClusterLine['settings'], blow: 'kill' | 'pause'): ClusterLine {
  return {
    name,
    settings,
    async measure(cluster) {
      await cluster.start();
      await cluster.untilInSync();
      const topic = `failover${++topicCount}`;
      const victimId = await plainBrokerOf(cluster);
      const others = [1, 2, 3].filter((id) => id !== victimId);
      const [victim, survivor] = [cluster.broker(victimId), cluster.broker(others[0])];
      await cluster.createTopic(topic, { assignment: [[victimId, ...others]], settings: TWO_IN_SYNC });
      const batch = eventBatch(1, 100);
      await victim.append(topic, batch);
      // So that the blow falls anywhere between two heartbeats.
      await sleep(Math.random() * 2000);

      const write = async () => {
        const [{ leaderId }] = await cluster.partitions(topic, survivor);
        const response = others.includes(leaderId) && (await cluster.broker(leaderId).produce(topic, batch));
        if (!response || response.errorCode !== ErrorCode.NONE) return false;
        assert.equal(response.baseOffset, 1, 'The new leader lacks the acknowledged record');
        return true;
      };
      const seconds = await secondsOf(() => Promise.all([victim[blow](), until('writes to resume', write, POLLING)]));
      victim.resume();
      return [{ title: `Writes resume after ${what}`, unit: 's', value: seconds }];
    },
  };
}

export const FAILOVER_LINES = [
  line('kill', 'kill -9 of a leader, with defaults', DEFAULTS, 'kill'),
  // As when its machine vanishes: no connection is closed, so only the session's end tells.
  line('freeze-equal', 'a leader freezes, with sessions of 3 s', EQUAL_SESSIONS, 'pause'),
  line('kill-equal', 'kill -9 of a leader, with sessions of 3 s', EQUAL_SESSIONS, 'kill'),
];
