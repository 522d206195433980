import { fileURLToPath } from 'node:url';
import { outputOf, runCommand } from '../support/run-command.ts';

type Growth = Record<'residentBytes' | 'heapBytes' | 'mappings' | 'descriptors' | 'threads', number>;

/** What a process of its own gains over this many starts and stops of a test broker. */
export async function growthOver(cycles: number): Promise<Growth> {
  const probe = fileURLToPath(new URL('leak-probe.js', import.meta.url));
  return JSON.parse(await outputOf(runCommand([process.execPath, '--expose-gc', probe, `${cycles}`])));
}
