// Commands that a report gives its reader to run.
import { quoted } from '../../insight/sentences.ts';
import type { ConnectFlags } from '../definitions/shared.ts';

const DEFAULT_SERVER = 'localhost:9092';
export const ADDRESS_CAVEAT = `The commands speak to ${DEFAULT_SERVER}. If this directory's broker is elsewhere, give them its --bootstrap-server.`;

/** Makes a command reach the broker that the doctor was asked about. Client properties may be secret, and stay out. */
export function addressed(command: readonly string[], { bootstrapServer, commandConfig }: ConnectFlags): string[] {
  const [program = '', ...rest] = command;
  const config = commandConfig === undefined ? [] : ['--command-config', commandConfig];
  if (program !== 'klamm')
    return [program, '--bootstrap-server', bootstrapServer ?? DEFAULT_SERVER, ...config, ...rest];
  if (rest[0] === 'verify') return [...command];
  return [...command, ...(bootstrapServer === undefined ? [] : ['--bootstrap-server', bootstrapServer]), ...config];
}

export const commandLine = (command: readonly string[]): string => `    ${command.map(quoted).join(' ')}`;
