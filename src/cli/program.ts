import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { defineDumpLog } from './definitions/dump-log.ts';
import { defineMetrics } from './definitions/metrics.ts';
import { defineStart } from './definitions/start.ts';

/** Every command. A definition imports its work only when it runs, so that no command pays for another. */
export function createProgram(): Command {
  const program = new Command('klamm')
    .description(manifest.description)
    .version(manifest.version)
    .showHelpAfterError('Add --help to see the usage.');
  defineStart(program);
  defineDumpLog(program);
  defineMetrics(program);
  return program;
}
