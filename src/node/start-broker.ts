import { addressText } from '../config/hosts.ts';
import { HTTP_LISTENER, type HttpListener, type HttpOptions, listenForHttp } from '../http/listener.ts';
import type { BrokerLifecycle } from '../metadata/etcd/broker-lifecycle.ts';
import type { LocalLogs } from '../metadata/etcd/controller-tasks.ts';
import type { TopicImage } from '../metadata/image.ts';
import { messageOf } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import type { Partition } from '../replication/partition.ts';
import type { ApiHandler, BrokerContext } from '../server/context.ts';
import { type Listening, listen } from '../server/listeners.ts';
import { type NodeOptions, type OpenNode, openNode } from './open-node.ts';

export interface RunningBroker {
  readonly addresses: Awaited<ReturnType<typeof listen>>['addresses'];
  /** This is undefined if `klamm.http.listener` is off. */
  readonly httpAddress: Address | undefined;
  /** Resolves if a broker of a cluster has had to stop by itself, with the cause, once it has closed. */
  readonly failure: Promise<unknown>;
  /** Stops listening, and leaves the directories needing no recovery. */
  close(): Promise<void>;
}

/** What a test broker changes. */
interface Hooks {
  /** An HTTP listener that is open already. */
  http?: HttpListener | undefined;
  /** Called before any client or background work meets the broker. */
  handlersFor?(broker: BrokerContext): ReadonlyMap<number, ApiHandler>;
}

export async function startBroker(options: NodeOptions & HttpOptions & Hooks): Promise<RunningBroker> {
  // HTTP comes first and goes last, so that health checks are answered during recovery and the stop.
  const http = options.http ?? (await listenForHttp(options));
  let node: OpenNode | undefined;
  const closeNode = async (): Promise<void> => {
    try {
      await node?.close();
    } finally {
      http?.close();
    }
  };
  try {
    // Commands learn the bound address through DescribeConfigs.
    const settings = new Map(options.settings);
    if (http) settings.set(HTTP_LISTENER, addressText(http.address));
    node = await openNode({ ...options, settings });
    const listeners = await listen(node.broker, options.handlersFor?.(node.broker));
    const { broker, lifecycle } = node;
    if (lifecycle) {
      await serveCluster(lifecycle, broker, listeners.addresses).catch(async (error: unknown) => {
        await listeners.close();
        throw error;
      });
    }
    broker.history.start();
    http?.serve(broker);
    let closing: Promise<void> | undefined;
    const close = (): Promise<void> => {
      http?.retire();
      closing ??= (lifecycle ? lifecycle.controlledShutdown().then(listeners.close) : listeners.close()).finally(
        closeNode,
      );
      return closing;
    };
    const failure = lifecycle?.failure.then(async (error) => {
      options.machine.logger.error(`Stopping. ${messageOf(error)}`);
      await close().catch(() => {});
      return error;
    });
    return {
      addresses: listeners.addresses,
      httpAddress: http?.address,
      failure: failure ?? new Promise(() => {}),
      close,
    };
  } catch (error) {
    await closeNode();
    throw error;
  }
}

/** A failed write counts for this long, which spans a few heartbeats. */
const FAILED_WRITE_MS = 3000;
/** If every replica's disk is full, each gives a partition up no more often than this. */
const HANDOVER_INTERVAL_MS = 30_000;

function localLogs(broker: BrokerContext): LocalLogs {
  const { replicas, storage } = broker;
  const { clock } = broker.machine;
  const find = ({ id }: TopicImage, index: number): Partition | undefined => replicas.byId.get(id)?.partitions[index];
  const unwritableSinceMs = new WeakMap<Partition, number>();

  function isUnwritable(partition: Partition, failedAtMs: number): boolean {
    const nowMs = clock.monotonicMs();
    if (nowMs - failedAtMs > FAILED_WRITE_MS) return false;
    // A follower that cannot write holds up every producer, and leaving the ISR moves no leader.
    if (!partition.isLeader) return true;
    const elapsedMs = nowMs - (unwritableSinceMs.get(partition) ?? -Infinity);
    if (elapsedMs >= HANDOVER_INTERVAL_MS) unwritableSinceMs.set(partition, nowMs);
    return elapsedMs <= FAILED_WRITE_MS || elapsedMs >= HANDOVER_INTERVAL_MS;
  }

  return {
    stateOf(topic, index) {
      const partition = find(topic, index);
      if (partition?.stored?.unknownEnd) return 'missing';
      return partition?.needsRepair ? 'unsure' : 'whole';
    },
    isUnfit(topic, index) {
      // A log that could not be created counts as failed. Decisions run between changes, when no log is being created.
      const partition = find(topic, index);
      const log = partition?.stored?.log;
      if (!partition || !log || log.failure) return true;
      return partition.needsRepair || isUnwritable(partition, log.writer.failedAtMs);
    },
    endOf(topic, index) {
      const log = find(topic, index)?.stored?.log;
      if (!log || log.failure || log.unknownEnd) return null;
      // The log is being truncated or repaired.
      if (!log.isUsable) return undefined;
      const { logEndOffset: endOffset, epochs } = log;
      if (endOffset > log.localLogStartOffset) return [Math.max(0, epochs.epochAt(endOffset - 1)), endOffset];
      // The local epochs have gone with the records, but the remote tier keeps its own.
      return [
        broker.tiers
          ?.of(log)
          ?.epochs()
          .epochAt(endOffset - 1) ?? -1,
        endOffset,
      ];
    },
    isCordoned: () => storage.directories.every((directory) => storage.isCordoned(directory)),
  };
}

/** Tells the cluster where this broker listens, and that it may lead. */
export async function serveCluster(
  lifecycle: BrokerLifecycle,
  broker: BrokerContext,
  bound: Listening['addresses'],
): Promise<void> {
  const endpoints = broker.config.listeners.map(({ name, advertisedHost, advertisedPort, tls, sasl }) => ({
    name,
    host: advertisedHost || broker.machine.network.hostname,
    port: advertisedPort || (bound.find((address) => address.name === name)?.port ?? 0),
    securityProtocol: (sasl ? 2 : 0) + (tls ? 1 : 0),
  }));
  const { replicas } = broker;
  await lifecycle.serve(endpoints, replicas.replication?.config.listener.name ?? '', localLogs(broker));
  replicas.start();
}
