import { spawnChild } from '../support/leftovers.ts';
import { KLAMM_COMMAND } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';

/** Runs `klamm console DIR` or `klamm demo` until `stop`, which gives its exit code. */
export async function serveConsole(words: readonly string[], klamm = KLAMM_COMMAND) {
  const { child, exited } = spawnChild([...klamm, ...words], {});
  const printed = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) child[name]?.on('data', (text) => (printed[name] += text));
  const [url] = await until('the address', () => {
    if (child.exitCode !== null) throw new Error(printed.stderr);
    return /http:[^\s#]+/.exec(printed.stdout);
  });
  const stop = () => {
    child.kill('SIGINT');
    return exited;
  };
  return { url, printed, stop };
}

type Query = Record<string, string | number | undefined>;

/** What a page would be told. */
export async function askConsole(url: string, name: string, query: Query = {}, init: RequestInit = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => (value === undefined ? [] : [[key, `${value}`]]));
  return (await fetch(`${url}api/console/${name}?${new URLSearchParams(pairs)}`, init)).json();
}
