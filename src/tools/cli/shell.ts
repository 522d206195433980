import { Command } from 'commander';
import manifest from '../../../package.json' with { type: 'json' };
import { codeOf, messageOf } from '../../platform/errors.ts';
import { printable } from '../../platform/logger.ts';

/** Commander puts a suggestion on a line of its own, and repeats the user's words as they are. */
function oneLine(text: string): string {
  return printable(text.trim().replace('\n(Did', ' (Did')).replace(/[^.)]$/, '$&.');
}

export function emptyProgram(): Command {
  return new Command('klamm')
    .description(manifest.description)
    .version(manifest.version)
    .configureOutput({ outputError: (text, write) => write(`${oneLine(text)} Add --help to see the usage.\n`) });
}

/** A command that ends well may still set `process.exitCode`, for what it found. */
function exit(): void {
  // A failed start can leave timers behind. The empty writes wait for what is still on its way to a pipe.
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}

export function runProgram(program: Command): void {
  program.parseAsync().then(exit, (error: unknown) => {
    // An error without a code is Klamm's own fault, and its report needs the stack.
    const text = error instanceof Error && !codeOf(error) ? (error.stack ?? error.message) : messageOf(error);
    process.stderr.write(`${text.split('\n').map(printable).join('\n')}\n`);
    process.exitCode ||= 1;
    exit();
  });
}
