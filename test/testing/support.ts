import { Kafka, logLevel, Partitioners } from 'kafkajs';
import {
  startTestBroker,
  startTestCluster,
  type TestBroker,
  type TestBrokerOptions,
  type TestCluster,
  type TestClusterOptions,
} from 'klamm/testing';
import { onTestFinished } from 'vitest';
import { connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { BrokerRequests } from '../support/broker-requests.ts';

export const COMPACTED = { config: { 'cleanup.policy': 'compact' } } as const;
/** For waits that are to succeed, on a machine that may be very busy. */
export const PATIENT = { timeout: '45s' };

export async function start(options?: TestBrokerOptions): Promise<TestBroker> {
  const broker = await startTestBroker(options);
  onTestFinished(broker.close);
  return broker;
}

export async function startCluster(options?: TestClusterOptions): Promise<TestCluster> {
  const cluster = await startTestCluster(options);
  onTestFinished(cluster.close);
  return cluster;
}

export function kafkaOf({ bootstrapServers }: { bootstrapServers: string }) {
  return new Kafka({
    brokers: bootstrapServers.split(','),
    logLevel: logLevel.NOTHING,
    retry: { initialRetryTime: 20, retries: 9 },
  });
}

export async function producerOf(broker: TestBroker | TestCluster, options = {}) {
  const producer = kafkaOf(broker).producer({ createPartitioner: Partitioners.DefaultPartitioner, ...options });
  await producer.connect();
  onTestFinished(() => producer.disconnect());
  return producer;
}

/** Gives the values that it has been handed so far. */
export async function consumerOf(broker: TestBroker | TestCluster, groupId: string, topic: string, run = {}) {
  const consumer = kafkaOf(broker).consumer({ groupId, heartbeatInterval: 50, maxWaitTimeInMs: 100 });
  const seen: string[] = [];
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => void seen.push(`${message.value}`), ...run });
  onTestFinished(() => consumer.disconnect());
  return { consumer, seen };
}

class Wire extends BrokerRequests {
  readonly kind = 'klamm';
  client!: OutboundConnection;
}

/** A connection that retries nothing. */
export async function wireTo({ bootstrapServers }: { bootstrapServers: string }): Promise<BrokerRequests> {
  const [host, port] = bootstrapServers.split(':');
  const wire = new Wire();
  wire.client = await connect({ host, port: Number(port) });
  onTestFinished(() => wire.client.close());
  return wire;
}

/** `a=1` is a record, and a bare `a` a tombstone. */
export const recordsOf = (shorthand: string) =>
  shorthand.split(' ').map((word) => ({ key: word.split('=')[0], value: word.split('=')[1] ?? null }));

export async function shorthandIn(broker: TestBroker | TestCluster, topic: string, options = {}) {
  const records = await broker.read(topic, options);
  return records.map(({ key, value }) => (value === null ? key : `${key}=${value}`)).join(' ');
}
