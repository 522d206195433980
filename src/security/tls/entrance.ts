import type { TlsConfig } from '../../config/security-config.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Socket } from '../../platform/net/network.ts';
import { addressOf } from '../../platform/net/network.ts';
import type { Accepted } from '../../platform/net/node-network.ts';
import { TlsGate } from './gate.ts';

export interface EntranceOptions {
  readonly listener: string;
  readonly config: () => TlsConfig;
  readonly machine: Pick<Machine, 'clock' | 'logger'>;
  readonly timeoutMs: number;
  /** Whether a client's certificate says who it is. */
  readonly wantsUser: boolean;
}

/** Undefined if the handshake has failed. The socket is closed then, and the cause logged. */
export type Entrance = (accepted: Socket) => Promise<{ socket: Accepted; user: string | undefined } | undefined>;

const NOT_TLS = ['ERR_SSL_WRONG_VERSION_NUMBER', 'ERR_SSL_HTTP_REQUEST', 'ERR_SSL_UNKNOWN_PROTOCOL'];

function explain(error: unknown): string {
  if (NOT_TLS.includes(codeOf(error) ?? '')) return "it does not speak TLS. Check the client's security.protocol.";
  return error instanceof Error && 'reason' in error ? String(error.reason) : messageOf(error);
}

/** Throws if the listener's stores cannot be used. */
export function tlsEntrance({ listener, config, machine, timeoutMs, wantsUser }: EntranceOptions): Entrance {
  const gate = new TlsGate(listener, config, machine);
  return async (accepted) => {
    const peer = `${addressOf(accepted)}:${accepted.remotePort}`;
    const report = (cause: string): void => {
      machine.logger.warn(`The TLS handshake of ${peer} has failed: ${cause}`, { peer, code: 'KLAMM_TLS_FAILED' });
    };
    const deadline = machine.clock.after(timeoutMs, () => {
      report(`it did not end within ${timeoutMs} ms.`);
      accepted.destroy();
    });
    try {
      return await gate.secure(accepted, wantsUser);
    } catch (error) {
      accepted.destroy();
      // Health checks connect and leave.
      if (error !== undefined && codeOf(error) !== 'ECONNRESET') report(explain(error));
      return undefined;
    } finally {
      deadline.cancel();
    }
  };
}
