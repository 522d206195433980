import type { BrokerConfig } from '../config/broker-config.ts';
import { descriptorLimit } from '../platform/disk/node-disk.ts';
import { KlammError } from '../platform/errors.ts';
import type { Channel } from '../platform/net/channel.ts';
import type { Clock } from '../platform/time/clock.ts';
import { Deadline } from '../platform/time/deadline.ts';

/** Logs leave half of the descriptors, and so many of those are kept for Node, workers, directories and checkpoints. */
const RESERVED_DESCRIPTORS = 64;
const MIN_CONNECTIONS = 8;
/** A real client has sent a request, or authenticated, long before this. */
const GRACE_MS = 3000;

/** What one connection holds of the quotas, from its accept to its close. */
export interface ConnectionSlot {
  readonly address: string;
  readonly takenMs: number;
  /** Closes the socket, or the connection once one has taken the socket over. */
  close(): void;
}

/** `config` follows dynamic changes, so it is read for each connection. */
type QuotaContext = { readonly config: BrokerConfig; readonly machine: { readonly clock: Clock } };

/** Counts connections, in all and by address. */
export class ConnectionQuotas {
  readonly #broker: QuotaContext;
  /** Clients must not take the descriptors that logs need: a log that cannot open a file goes offline. */
  readonly #maxByDescriptors = Math.max(MIN_CONNECTIONS, Math.floor(descriptorLimit() / 2) - RESERVED_DESCRIPTORS);
  readonly #all = new Set<ConnectionSlot>();
  /** The connections that have not authenticated, or without SASL have sent no request. The oldest is first. */
  readonly #unproven = new Set<ConnectionSlot>();
  readonly #countByAddress = new Map<string, number>();

  constructor(broker: QuotaContext) {
    this.#broker = broker;
  }

  /** Returns a slot, or the reason why there is none. When all are taken, the oldest unused connection gives way. */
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

/** Every connection may hold this much without being charged, such as for a request behind a fetch that waits. */
const FREE_BYTES = 4096;

/**
 * The memory that all connections hold: bytes received and not yet handled, and responses not yet taken. Waiting for
 * room would let a few stalled clients stop everyone, so the connection that has stalled longest is closed instead.
 */
export class BufferBudget {
  readonly #maxBytes: number;
  /** The connection that has gone longest without progress is first. */
  readonly #holders = new Map<Channel, number>();
  #totalBytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  charge(channel: Channel, sizeBytes: number, hasProgressed: boolean): void {
    this.#totalBytes += sizeBytes - (this.#holders.get(channel) ?? 0);
    if (hasProgressed || sizeBytes === 0) this.#holders.delete(channel);
    if (sizeBytes > 0) this.#holders.set(channel, sizeBytes);
    if (this.#totalBytes <= this.#maxBytes) return;
    for (const [holder, heldBytes] of this.#holders) {
      // A single connection is already bounded by the largest request and the largest response.
      if (this.#totalBytes <= this.#maxBytes || this.#holders.size === 1) return;
      this.#holders.delete(holder);
      this.#totalBytes -= heldBytes;
      const message = `It holds ${heldBytes} bytes and has stalled longest, while queued.max.request.bytes (${this.#maxBytes}) is used up.`;
      holder.close(new KlammError('KLAMM_OVER_BUDGET', `${message} Raise that if the client is sound.`));
    }
  }
}

/** Keeps one connection's share of the budget up to date, and closes it if a request takes too long to arrive. */
export class BufferWatch {
  readonly #channel: Channel;
  readonly #budget: BufferBudget;
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  #chargedBytes = 0;
  #seenSteps = 0;
  #wasPartial = false;
  #partialDeadline: Deadline | undefined;

  constructor(channel: Channel, budget: BufferBudget, clock: Clock, timeoutMs: number) {
    this.#channel = channel;
    this.#budget = budget;
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
  }

  /** The connection calls this at the end of each turn. */
  update(): void {
    const { inbox, outbox, isClosed } = this.#channel;
    const heldBytes = isClosed ? 0 : inbox.heldBytes + outbox.heldBytes;
    if (heldBytes === 0 && this.#chargedBytes === 0 && !this.#wasPartial) return;
    const steps = inbox.frameCount + outbox.writeCount;
    const hasProgressed = steps !== this.#seenSteps;
    this.#seenSteps = steps;

    const isPartial = !isClosed && inbox.heldBytes > 0 && !inbox.hasFrame;
    if (isPartial && (hasProgressed || !this.#wasPartial)) {
      this.#partialDeadline ??= new Deadline(this.#clock, () => this.#timeOut());
      this.#partialDeadline.set(this.#timeoutMs);
    }
    this.#wasPartial = isPartial;

    const chargedBytes = heldBytes > FREE_BYTES ? heldBytes : 0;
    if (chargedBytes > 0 || this.#chargedBytes > 0) this.#budget.charge(this.#channel, chargedBytes, hasProgressed);
    this.#chargedBytes = chargedBytes;
  }

  /** The connection calls this once its channel has closed. */
  end(): void {
    this.update();
    this.#partialDeadline?.clear();
  }

  #timeOut(): void {
    if (!this.#wasPartial) return;
    const message = `A request has been arriving for more than klamm.partial.request.timeout.ms (${this.#timeoutMs}).`;
    this.#channel.close(new KlammError('KLAMM_TIMED_OUT', message));
  }
}
