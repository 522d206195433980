// Rewrites the reference in docs/commands.md from the commands' definitions: npx tsx scripts/generate-commands-doc.ts

import type { Command, Option } from 'commander';
import { createProgram } from '../src/tools/cli/program.ts';
import { code, generatedPage, table } from './generated-page.ts';

/** The page explains these once. */
const CONNECTION_FLAGS = ['--bootstrap-server', '--command-config', '--command-property'];

const capitalised = (text: string) => text.replace(/^./, (first) => first.toUpperCase());

/** What `--help` prints after the options. */
function notesOf(command: Command): string {
  let notes = '';
  const write = (text: string) => {
    notes += text;
  };
  (command as Command & NodeJS.EventEmitter).emit('afterHelp', { command, error: false, write });
  return notes.trim();
}

/** With its parent's, as in `cluster dev`. */
const nameOf = (command: Command) => (command.parent?.parent ? `${command.parent.name()} ` : '') + command.name();

function sectionOf(command: Command): string[] {
  const help = command.createHelp();
  const isForConnection = ({ long = '' }: Option) => CONNECTION_FLAGS.includes(long);
  const own = command.options.filter((option) => !isForConnection(option));
  const rows = [
    ...command.registeredArguments.map((argument) => [code(argument.name()), help.argumentDescription(argument)]),
    ...[...own.filter(({ hidden }) => !hidden), ...own.filter(({ hidden }) => hidden)].map((option) => [
      code(option.flags),
      help.optionDescription(option) + (option.mandatory ? ' (required)' : ''),
    ]),
  ];
  const connects = [...command.options, ...(command.parent?.options ?? [])].some(isForConnection)
    ? ' It takes the [connection flags](#connecting).'
    : '';
  const notes = notesOf(command);
  return [
    `### ${nameOf(command)}`,
    `${code(help.commandUsage(command))}: ${command.description()}.${connects}`,
    ...(rows.length > 0 ? [table(['Argument or flag', 'Meaning'], rows)] : []),
    ...(notes ? [`\`\`\`text\n${notes}\n\`\`\``] : []),
  ];
}

export const PAGE = generatedPage('commands.md', import.meta.url, () => {
  const commands = createProgram().commands.flatMap((each) => (each.commands.length > 0 ? each.commands : each));
  const index = commands.map((each) => [
    `[${code(nameOf(each))}](#${nameOf(each).replace(' ', '-').toLowerCase()})`,
    capitalised(each.description()),
  ]);
  return ['## Reference', table(['Command', 'Use'], index), ...commands.flatMap(sectionOf)];
});
