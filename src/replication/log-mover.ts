// AlterReplicaLogDirs: moves replicas between this broker's log directories, one at a time. A restart forgets a move.

import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { RateLimiter } from '../platform/time/rate-limiter.ts';
import type { LogDirectory } from '../storage/manager/log-directory.ts';
import { LogMove } from '../storage/manager/log-move.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { Partition } from './partition.ts';

const BURST_MS = 250;

interface MoverParts {
  machine: Machine;
  tiers(): RemoteLogManager | undefined;
  /** Has a single node's metadata name the log directory, which Kafka goes by after a crash amid the move. */
  recordDirectory(partition: Partition, directory: LogDirectory<StoredLog>): Promise<void>;
}

export class LogMover {
  readonly limiter: RateLimiter;
  readonly #parts: MoverParts;
  readonly #turns = new Semaphore(1);
  readonly #running = new Map<LogMove, Promise<void>>();

  constructor(parts: MoverParts) {
    this.#parts = parts;
    this.limiter = new RateLimiter(parts.machine.clock, BURST_MS);
  }

  /** A move to the directory that the log is in only ends the one under way. */
  move(partition: Partition, stored: StoredLog, to: LogDirectory<StoredLog>): void {
    if (stored.move?.to === to) return;
    stored.move?.abort.abort();
    stored.move = undefined;
    // A move that is in its last step goes through, and the next then starts from where that has put the log.
    if (to === stored.directory && !this.#running.size) return;
    const move = new LogMove(stored, to, this.limiter);
    if (to !== stored.directory) stored.move = move;
    const ended = this.#turns.run(() => this.#carryOut(partition, stored, move));
    this.#running.set(
      move,
      ended.finally(() => this.#running.delete(move)),
    );
  }

  async #carryOut(partition: Partition, stored: StoredLog, move: LogMove): Promise<void> {
    const { machine, tiers, recordDirectory } = this.#parts;
    const { to, abort } = move;
    const from = stored.directory;
    try {
      if (to === from || abort.signal.aborted) return;
      stored.move = move;
      await move.catchUp();
      await recordDirectory(partition, to);
      await move.catchUp();
      stored.abortCleaning();
      await stored.workWhenIdle('retention', async (log) => {
        await tiers()?.of(log)?.save();
        abort.signal.throwIfAborted();
        await partition.replaceLog(() => move.finish(log));
      });
      machine.logger.info(`Moved ${partition.name} from ${from.path} to ${to.path}.`);
    } catch (error) {
      if (!abort.signal.aborted)
        machine.logger.error(`${partition.name} was not moved to ${to.path}: ${messageOf(error)}`);
      await move.discard();
      await recordDirectory(partition, stored.directory).catch(() => {});
    } finally {
      if (stored.move === move) stored.move = undefined;
    }
  }

  async close(): Promise<void> {
    for (const { abort } of this.#running.keys()) abort.abort();
    await Promise.all(this.#running.values());
  }
}
