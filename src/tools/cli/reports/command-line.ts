// Commands that a report gives its reader to run.
import { DEFAULT_SERVER } from '../../../config/hosts.ts';
import { quoted } from '../../../reports/sentences.ts';

export const ADDRESS_CAVEAT = `The commands speak to ${DEFAULT_SERVER}. If this directory's broker is elsewhere, give them its --bootstrap-server.`;

export const commandLine = (command: readonly string[]): string => `    ${command.map(quoted).join(' ')}`;
