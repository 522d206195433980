import { listen } from '../broker/listeners.ts';
import { type NodeOptions, openNode } from './open-node.ts';

export interface RunningBroker {
  readonly addresses: Awaited<ReturnType<typeof listen>>['addresses'];
  /** Stops listening, and leaves the directories needing no recovery. */
  close(): Promise<void>;
}

export async function startBroker(options: NodeOptions): Promise<RunningBroker> {
  const node = await openNode(options);
  try {
    const listeners = await listen(node.broker);
    let closing: Promise<void> | undefined;
    return {
      addresses: listeners.addresses,
      close: () => {
        closing ??= listeners.close().finally(node.close);
        return closing;
      },
    };
  } catch (error) {
    await node.close();
    throw error;
  }
}
