// Apache Kafka, behind the same interface as Klamm. `npm test` imports none of this.
import { existsSync, writeFileSync } from 'node:fs';
import { createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { type BrokerOptions, BrokerProcess, HOST } from './broker-process.ts';
import type { Settings } from './broker-requests.ts';
import { javaCommandOn, QUICK_JVM } from './kafka-install.ts';

export const CLUSTER_ID = 'a2xhbW0taW50ZXJvcC0wMQ';
/** Below the range from which systems hand out port 0. */
const FIRST_PORT = 14_000;
const MAX_PORT_BLOCKS = 500;

const SINGLE_NODE = {
  'process.roles': 'broker,controller',
  'node.id': 1,
  'controller.listener.names': 'CONTROLLER',
  'offsets.topic.replication.factor': 1,
  'transaction.state.log.replication.factor': 1,
  'transaction.state.log.min.isr': 1,
  'share.coordinator.state.topic.replication.factor': 1,
  'share.coordinator.state.topic.min.isr': 1,
};

/** After a kill, Kafka waits for its own old session to end: nine seconds by default. */
export const SHORT_SESSION = { 'broker.session.timeout.ms': 3000, 'broker.heartbeat.interval.ms': 200 };

function tryListening(port: number) {
  return new Promise<Server | undefined>((resolve) => {
    const server = createServer().unref();
    server.on('error', () => resolve(undefined)).listen(port, HOST, () => resolve(server));
  });
}

/**
 * Kafka's controller cannot take port 0. So ports are claimed in threes: whoever listens on the first owns the
 * other two, even while its Kafka is down, and the system ends the claim when that process ends.
 */
export async function claimPorts() {
  for (let first = FIRST_PORT; first < FIRST_PORT + 3 * MAX_PORT_BLOCKS; first += 3) {
    const claim = await tryListening(first);
    if (!claim) continue;
    const probes = [await tryListening(first + 1), await tryListening(first + 2)];
    for (const probe of probes) probe?.close();
    if (probes.every(Boolean)) return { claim, broker: first + 1, controller: first + 2 };
    claim.close();
  }
  throw new Error(`No three ports in a row are free from ${FIRST_PORT} on`);
}

export type Ports = Awaited<ReturnType<typeof claimPorts>>;

export interface KafkaOptions extends BrokerOptions {
  jvmFlags?: readonly string[];
  release?: 'kafka' | 'kafka-4.3';
  /** For a node of a cluster, whose configs name its `controller.quorum.voters`. */
  ports?: Ports;
}

export class KafkaProcess extends BrokerProcess {
  readonly kind = 'kafka';
  #java: (className: string, ...args: string[]) => string[];
  #ports: Ports | undefined;

  constructor({ jvmFlags = QUICK_JVM, release = 'kafka', ports, ...options }: KafkaOptions) {
    super(options);
    this.#ports = ports;
    this.#java = (...args) => javaCommandOn(release, jvmFlags, ...args);
  }

  protected async command(settings: Settings) {
    this.#ports ??= await claimPorts();
    const controller = `${HOST}:${this.#ports.controller}`;
    const isAlone = !('controller.quorum.voters' in settings);
    const all = {
      ...SINGLE_NODE,
      'log.dirs': this.directory,
      listeners: this.listenersAfter(`PLAINTEXT://${HOST}:${this.#ports.broker},CONTROLLER://${controller}`),
      ...(isAlone && { 'controller.quorum.bootstrap.servers': controller }),
      ...settings,
    };
    const file = join(this.scratch, 'server.properties');
    writeFileSync(
      file,
      Object.entries(all).reduce((text, [key, value]) => `${text}${key}=${value}\n`, ''),
    );
    const isFormatted = existsSync(join(`${all['log.dirs']}`.split(',')[0], 'meta.properties'));
    if (isFormatted) return this.#java('kafka.Kafka', file);
    const format = ['format', '-c', file, '-t', CLUSTER_ID, ...(isAlone ? ['--standalone'] : [])];
    return this.#java('FormatAndStart', file, ...format);
  }

  protected findPort() {
    return this.#ports?.broker;
  }

  override async close() {
    await super.close();
    this.#ports?.claim.close();
  }
}

/** Starts one node as Kafka's quick start does, formatting its directory if that is new. Call `close` when done. */
export function startKafka(options: KafkaOptions = {}): Promise<BrokerProcess> {
  return new KafkaProcess(options).startOrClose();
}
