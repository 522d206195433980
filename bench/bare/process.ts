import { once } from 'node:events';
import { closeSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { removeDir, spawnChild, temporaryDir } from '../../test/support/leftovers.ts';
import type { Server } from '../load/server.ts';
import { fileOf, openBatches, readAt } from './file.ts';

const MAIN = fileURLToPath(new URL('main.ts', import.meta.url));

/** What a broker is asked outside a load is here done on the files. */
function serverOf(directory: string, pid: number | undefined, port: number): Server {
  return {
    directory,
    pid,
    port,
    createTopic: async () => {},
    newProducerId: async () => 0,
    async deleteTopic(topic) {
      for (const name of readdirSync(directory)) if (name.startsWith(`${topic}-`)) rmSync(join(directory, name));
    },
    async endOffset(topic, partition) {
      const { file, endOffset } = openBatches(fileOf(directory, topic, partition));
      closeSync(file);
      return endOffset;
    },
    async fetch(topic, offset, { partition }) {
      const { file, batchBytes, recordCount } = openBatches(fileOf(directory, topic, partition));
      const records = readAt(file, Math.floor(offset / recordCount) * batchBytes, batchBytes);
      closeSync(file);
      return { records };
    },
  };
}

/** Lends a bare server in a process of its own, and then removes it with its files. */
export async function withBareServer<T>(use: (server: Server) => Promise<T>): Promise<T> {
  const directory = temporaryDir();
  const { child, exited } = spawnChild([process.execPath, '--import', import.meta.resolve('tsx'), MAIN, directory], {
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, KLAMM_PORTABLE: '0' },
  });
  try {
    const printed = await Promise.race([child.stdout && once(child.stdout, 'data'), exited]);
    if (!Array.isArray(printed)) throw new Error('The bare server did not start');
    return await use(serverOf(directory, child.pid, Number(`${printed[0]}`)));
  } finally {
    child.kill('SIGKILL');
    await exited;
    removeDir(directory);
  }
}
