import { expect, onTestFinished } from 'vitest';
import { spawnChild } from '../support/leftovers.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';

/** Split at blanks if it is one string. */
export type Words = string | readonly (string | number)[];

export interface JsonRecord {
  partition?: number;
  offset?: number;
  timestamp?: number;
  key?: string | null;
  value?: string | null;
  headers?: { key: string; value?: string | null }[];
}

export const wordsOf = (words: Words) => (typeof words === 'string' ? words.split(' ') : words.map(String));

export const linesIn = (text: string) => text.split('\n').filter(Boolean);

/** The built command line, pointed at one address. */
export class Commands {
  readonly address: string;

  constructor(address: string) {
    this.address = address;
  }

  commandFor(words: Words) {
    return [...KLAMM_COMMAND, ...wordsOf(words), '--bootstrap-server', this.address];
  }

  #spawn(words: Words) {
    const { child, exited } = spawnChild(this.commandFor(words), { stdio: 'pipe' });
    const [out, errors]: Buffer[][] = [[], []];
    child.stdin?.on('error', () => {});
    child.stdout?.on('data', (chunk) => out.push(chunk));
    child.stderr?.on('data', (chunk) => errors.push(chunk));
    const [stdout, stderr] = [out, errors].map((chunks) => () => Buffer.concat(chunks).toString());
    const ended = exited.then((exitCode) => ({
      exitCode,
      bytes: Buffer.concat(out),
      stdout: stdout(),
      stderr: stderr(),
    }));
    return { child, stdout, stderr, ended };
  }

  /** It is killed when the test ends. */
  start(words: Words) {
    const running = this.#spawn(words);
    onTestFinished(() => void running.child.kill('SIGKILL'));
    return running;
  }

  run(words: Words, input: string | Buffer = '') {
    const { child, ended } = this.#spawn(words);
    child.stdin?.end(input);
    return ended;
  }

  /** The output of a command that has to succeed. */
  async ok(words: Words, input?: string | Buffer) {
    const { exitCode, stdout, stderr } = await this.run(words, input);
    expect(exitCode, stderr).toBe(0);
    return stdout;
  }

  /** The one line of a command that has to fail. */
  async rejection(words: Words, input?: string | Buffer) {
    const { exitCode, stderr } = await this.run(words, input);
    expect([exitCode, linesIn(stderr).length], stderr).toEqual([1, 1]);
    return stderr;
  }

  write(topic: string, records: readonly JsonRecord[], ...more: (string | number)[]) {
    return this.ok(
      ['produce', '--topic', topic, '--json', ...more],
      records.map((record) => JSON.stringify(record)).join('\n'),
    );
  }

  /** As a consumer with the default isolation sees them, by partition and offset. */
  async read(topic: string, ...more: string[]): Promise<Required<JsonRecord>[]> {
    const text = await this.ok(['consume', '--topic', topic, '--from-beginning', '--until-end', '--json', ...more]);
    return linesIn(text)
      .map((line) => JSON.parse(line))
      .sort((a, b) => a.partition - b.partition || a.offset - b.offset);
  }
}
