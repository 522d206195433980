import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { codeOf, messageOf } from '../platform/errors.ts';
import { printable } from '../platform/logger.ts';
import { start } from './start.ts';

const START_NOTES = `
With no settings, Klamm listens on localhost:9092 and keeps its data in ./klamm-data.
Settings have Kafka's names. KAFKA_* variables go over the file, and --override over both.
SIGTERM and SIGINT stop it cleanly.

Example:
  klamm start --override log.dirs=/var/lib/klamm --override listeners=PLAINTEXT://localhost:19092`;

const program = new Command('klamm')
  .description(manifest.description)
  .version(manifest.version)
  .showHelpAfterError('Add --help to see the usage.');

program
  .command('start')
  .description('run a broker')
  .argument('[server.properties]', 'a file of settings')
  .option('--override <key=value>', 'set one setting; can be repeated', (next, all: string[] = []) => [...all, next])
  .addHelpText('after', START_NOTES)
  .action((path: string | undefined, { override = [] }: { override?: string[] }) => start(path, override));

function exit(code: number): void {
  // A failed start can leave timers behind. The empty writes wait for what is still on its way to a pipe.
  process.stdout.write('', () => process.stderr.write('', () => process.exit(code)));
}

program.parseAsync().then(
  () => exit(0),
  (error: unknown) => {
    // An error without a code is Klamm's own fault, and its report needs the stack.
    const text = error instanceof Error && !codeOf(error) ? (error.stack ?? error.message) : messageOf(error);
    process.stderr.write(`${text.split('\n').map(printable).join('\n')}\n`);
    exit(1);
  },
);
