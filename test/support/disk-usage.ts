// What a running broker has in its log directory, as `du` and `grep -r` would find it.
import { readdirSync, type Stats, statSync } from 'node:fs';
import { join } from 'node:path';
import type { BrokerProcess } from './broker-process.ts';

const MAX_WALKS = 100;

/** The broker is paused meanwhile, or a walk could miss a file that is renamed, or count one beside its successor. */
export function mapFiles<T>(broker: BrokerProcess, visit: (path: string, stats: Stats) => T): T[] {
  const walk = (path: string): T[] => {
    const stats = statSync(path);
    const inner = stats.isDirectory() ? readdirSync(path).flatMap((name) => walk(join(path, name))) : [];
    return [visit(path, stats), ...inner];
  };
  broker.pause();
  try {
    for (let count = 1; ; count++) {
      try {
        return walk(broker.directory);
      } catch (error) {
        // A call that was under way still finishes.
        if (error.code !== 'ENOENT' || count === MAX_WALKS) throw error;
      }
    }
  } finally {
    broker.resume();
  }
}

export const usedBytesOf = (broker: BrokerProcess) =>
  mapFiles(broker, (_, { blocks }) => 512 * blocks).reduce((sum, sizeBytes) => sum + sizeBytes);
