import { closeSync, openSync } from 'node:fs';
import { spawnChild } from './leftovers.ts';

export interface CommandResult {
  exitCode: number | null;
  stdout: string;
  stderr: string;
}

/** Runs a command to its end, with a file as its standard input if one is given. */
export async function runCommand(command: readonly string[], inputFile?: string): Promise<CommandResult> {
  const input = inputFile ? openSync(inputFile, 'r') : 'ignore';
  const { child, exited } = spawnChild(command, { stdio: [input, 'pipe', 'pipe'] });
  if (input !== 'ignore') closeSync(input);
  const [stdout, stderr]: Buffer[][] = [[], []];
  child.stdout?.on('data', (chunk) => stdout.push(chunk));
  child.stderr?.on('data', (chunk) => stderr.push(chunk));
  const exitCode = await exited;
  return { exitCode, stdout: Buffer.concat(stdout).toString(), stderr: Buffer.concat(stderr).toString() };
}

/** The standard output of a command that has to succeed. */
export async function outputOf(running: Promise<CommandResult>): Promise<string> {
  const { exitCode, stdout, stderr } = await running;
  if (exitCode !== 0) throw new Error(`A command exited with code ${exitCode}:\n${stderr.slice(-4000)}`);
  return stdout;
}
