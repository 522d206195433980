import { fileURLToPath } from 'node:url';
import { runCommand } from './run-command.ts';

export const KLAMM_COMMAND = [process.execPath, fileURLToPath(new URL('../../bin/klamm.js', import.meta.url))];

/** Runs the built command line to its end. */
export const runKlamm = (...args: (string | number)[]) => runCommand([...KLAMM_COMMAND, ...args.map(String)]);
