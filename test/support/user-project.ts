// A project that depends on the built package as its users' do, with no `npm install`.
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { removeDir, temporaryDir } from './leftovers.ts';
import { type CommandResult, runCommand } from './run-command.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

export function userProject(): string {
  const dir = temporaryDir();
  const klamm = join(dir, 'node_modules/klamm');
  mkdirSync(join(dir, 'node_modules/.bin'), { recursive: true });
  // A copy, since test runners treat a package that is a link as the project's own source.
  for (const name of ['package.json', 'bin', 'dist']) cpSync(join(ROOT, name), join(klamm, name), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(klamm, 'node_modules'));
  symlinkSync(join(klamm, 'bin/klamm.js'), join(dir, 'node_modules/.bin/klamm'));
  for (const name of ['kafkajs', 'vitest'])
    symlinkSync(join(ROOT, 'node_modules', name), join(dir, 'node_modules', name));
  return dir;
}

export function runIn(
  dir: string,
  command: readonly string[],
  env: Record<string, string> = {},
): Promise<CommandResult> {
  const assignments = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  return runCommand(['sh', '-c', 'cd "$0" && exec env "$@"', dir, ...assignments, ...command]);
}

export async function runProgram(source: string, { env = {}, name = 'program.mjs' } = {}): Promise<CommandResult> {
  const dir = userProject();
  writeFileSync(join(dir, name), source);
  return runIn(dir, [process.execPath, name], env).finally(() => removeDir(dir));
}
