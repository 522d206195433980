import { codeOf, messageOf } from '../platform/errors.ts';
import { printable } from '../platform/logger.ts';
import { createProgram } from './program.ts';

/** A command that ends well may still set `process.exitCode`, for what it found. */
function exit(): void {
  // A failed start can leave timers behind. The empty writes wait for what is still on its way to a pipe.
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}

createProgram()
  .parseAsync()
  .then(exit, (error: unknown) => {
    // An error without a code is Klamm's own fault, and its report needs the stack.
    const text = error instanceof Error && !codeOf(error) ? (error.stack ?? error.message) : messageOf(error);
    process.stderr.write(`${text.split('\n').map(printable).join('\n')}\n`);
    process.exitCode ||= 1;
    exit();
  });
