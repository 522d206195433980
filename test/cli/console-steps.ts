// The `console` blocks of a page, as a reader would follow them.
import { readFileSync } from 'node:fs';
import { expect } from 'vitest';

const escaped = (text: string) => text.replace(/[^\w\s]/g, '\\$&');
const patternOf = (output: string) => new RegExp(`^${output.split('...').map(escaped).join('.*')}$`, 's');

export const readPage = (name: string) =>
  readFileSync(new URL(`../../docs/${name}`, import.meta.url), 'utf8').replaceAll('\\\n', '');

/** Each command, and a match for its result. `...` stands for any output. */
export function stepsOf(page: string) {
  return [...page.matchAll(/^```console\n(.*?)^```$/gms)]
    .flatMap(([, block]) => block.split(/^\$ /m).slice(1))
    .map((step) => ({
      command: step.split('\n', 1)[0],
      expected: { exitCode: 0, stdout: expect.stringMatching(patternOf(step.slice(step.indexOf('\n') + 1))) },
    }));
}
