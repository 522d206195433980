import { addressText } from '../config/hosts.ts';
import { HTTP_LISTENER, type HttpListener, type HttpOptions, listenForHttp } from '../http/listener.ts';
import { messageOf } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import type { ApiHandler } from '../server/api-handler.ts';
import type { BrokerContext } from '../server/context.ts';
import { listen } from '../server/listeners.ts';
import { type NodeOptions, type OpenNode, openNode } from './open-node.ts';
import { serveCluster } from './serve-cluster.ts';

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
