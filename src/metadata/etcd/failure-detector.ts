import { probePort } from '../../platform/net/network.ts';
import { updateBrokers } from '../decisions/membership.ts';
import type { MemberParts } from './controller-tasks.ts';
import { Key } from './layout.ts';

/** A firewall rejects as a closed port does. A broker that proves to be alive is left to its lease for this long. */
const PARDON_MS = 10 * 60_000;

/**
 * Fences a broker whose process has died, without waiting for its lease. A mistake costs an election and no record:
 * the broker takes a new session, and serves again.
 */
export class FailureDetector {
  readonly #parts: MemberParts;
  readonly #listener: string;
  readonly #probing = new Set<number>();
  readonly #fenced = new Map<number, { epoch: number; atMs: number }>();

  constructor(parts: MemberParts, listener: string) {
    this.#parts = parts;
    this.#listener = listener;
  }

  async check(brokerId: number): Promise<void> {
    const { controller, elections, store, session, machine, nodeId } = this.#parts;
    const broker = controller.image.brokers.get(brokerId);
    const address = broker?.endpoints.find(({ name }) => name === this.#listener);
    const held = controller.registered.sessions.get(brokerId);
    if (!broker || broker.fenced || !address || brokerId === nodeId || this.#probing.has(brokerId)) return;
    const before = this.#fenced.get(brokerId);
    if (before?.epoch === broker.epoch && machine.clock.monotonicMs() < before.atMs + PARDON_MS) return;
    // The session may be that of a successor, which has yet to register and to listen.
    if (held !== undefined && !held.includes(broker.incarnationId)) return;
    this.#probing.add(brokerId);
    try {
      if ((await probePort(machine, address)) !== 'refused') return;
      const key = Key.sessions + brokerId;
      await store.transact([session.guard, [key, held]], [{ delete: key }]);
      this.#fenced.set(brokerId, { epoch: broker.epoch, atMs: machine.clock.monotonicMs() });
      await elections.run('insist', (draft) => {
        const isGone = draft.stateOf(brokerId) !== 'down' && !controller.registered.sessions.has(brokerId);
        if (isGone) updateBrokers(draft, [brokerId], { fenced: true });
      });
    } finally {
      this.#probing.delete(brokerId);
    }
  }
}
