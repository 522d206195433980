import { descriptorLimit } from '../platform/disk/node-disk.ts';
import type { BrokerContext } from '../server/context.ts';

/** Of the half of the descriptors that logs leave: for Node itself, workers, directories and checkpoints. */
const RESERVED_DESCRIPTORS = 64;
const MIN_CONNECTIONS = 8;
/** A real client has sent a request, or logged in, long before this. */
const GRACE_MS = 3000;

/** One connection's place among all, from its accept to its close. */
export interface ConnectionSlot {
  readonly address: string;
  readonly takenMs: number;
  /** Closes whatever has the socket at the time. */
  close(): void;
}

/** Counts connections, in all and by address. */
export class ConnectionQuotas {
  readonly #broker: BrokerContext;
  /** Clients must not take the descriptors that logs need: a log that cannot open a file goes offline. */
  readonly #maxByDescriptors = Math.max(MIN_CONNECTIONS, Math.floor(descriptorLimit() / 2) - RESERVED_DESCRIPTORS);
  readonly #all = new Set<ConnectionSlot>();
  /** Those that have not logged in, or have sent no request where there is no login. The oldest is first. */
  readonly #unproven = new Set<ConnectionSlot>();
  readonly #countByAddress = new Map<string, number>();

  constructor(broker: BrokerContext) {
    this.#broker = broker;
  }

  /** Gives a seat, or why there is none. When all are taken, the oldest that was never used gives way. */
  take(address: string, close: () => void): ConnectionSlot | string {
    const { limits } = this.#broker.config;
    const takenMs = this.#broker.machine.clock.monotonicMs();
    const fromAddress = this.#countByAddress.get(address) ?? 0;
    if (fromAddress >= (limits.maxConnectionsOf.get(address) ?? limits.maxConnectionsPerAddress)) {
      return `${fromAddress} are open from ${address}. Raise max.connections.per.ip`;
    }
    if (this.#all.size >= Math.min(limits.maxConnections, this.#maxByDescriptors)) {
      const [oldest] = this.#unproven;
      if (!oldest || takenMs - oldest.takenMs < GRACE_MS) {
        const limit =
          this.#all.size >= limits.maxConnections ? 'max.connections' : 'the limit on open files (ulimit -n)';
        return `${this.#all.size} are open. Raise ${limit}`;
      }
      this.leave(oldest);
      oldest.close();
    }
    const slot = { address, takenMs, close };
    this.#all.add(slot);
    this.#unproven.add(slot);
    this.#countByAddress.set(address, (this.#countByAddress.get(address) ?? 0) + 1);
    return slot;
  }

  prove(slot: ConnectionSlot): void {
    this.#unproven.delete(slot);
  }

  leave(slot: ConnectionSlot): void {
    if (!this.#all.delete(slot)) return;
    this.#unproven.delete(slot);
    const left = (this.#countByAddress.get(slot.address) ?? 0) - 1;
    if (left > 0) this.#countByAddress.set(slot.address, left);
    else this.#countByAddress.delete(slot.address);
  }

  closeAll(): void {
    for (const slot of this.#all) slot.close();
  }
}
