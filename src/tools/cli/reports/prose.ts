// Lays out the sentences, tables and commands of reports.

import { DEFAULT_SERVER } from '../../../config/hosts.ts';
import type { ConfigReport } from '../../../reports/configs.ts';
import { quoted, sourceOf } from '../../../reports/sentences.ts';
import { formatTable } from '../output.ts';

const MAX_WIDTH = 120;
const MIN_WIDTH = 40;

/** Breaks lines only on a terminal, so that a sentence in a pipe can be searched for. */
export function wrap(text: string, lead = ''): string[] {
  if (!process.stdout.isTTY) return [lead + text];
  const width = Math.max(MIN_WIDTH, Math.min(MAX_WIDTH, process.stdout.columns || MAX_WIDTH) - lead.length);
  const lines = [''];
  for (const word of text.split(' ')) {
    const line = lines.pop() as string;
    if (line !== '' && line.length + 1 + word.length > width) lines.push(line, word);
    else lines.push(line === '' ? word : `${line} ${word}`);
  }
  return lines.map((line, index) => (index === 0 ? lead : ' '.repeat(lead.length)) + line);
}

export const indented = (lines: readonly string[]): string[] => lines.map((line) => `  ${line}`);

/** Separates the blocks that are not empty by a blank line. */
export const paragraphs = (...blocks: (readonly string[])[]): string[] =>
  blocks.filter((block) => block.length > 0).flatMap((block, index) => (index === 0 ? block : ['', ...block]));

export const notes = (caveats: readonly string[]): string[] => caveats.flatMap((caveat) => wrap(caveat, 'Note: '));

export function configsTable(settings: readonly ConfigReport[]): string[] {
  return formatTable(
    [
      { title: 'CONFIG', cell: ({ name }) => name },
      { title: 'VALUE', cell: ({ meaning }) => meaning },
      { title: 'SOURCE', cell: sourceOf },
    ],
    settings,
  );
}

export const ADDRESS_CAVEAT = `The commands speak to ${DEFAULT_SERVER}. If this directory's broker is elsewhere, give them its --bootstrap-server.`;

export const commandLine = (command: readonly string[]): string => `    ${command.map(quoted).join(' ')}`;
