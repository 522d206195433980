import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { expect, test } from 'vitest';
import { brokenLinksIn, linksIn, pagesIn } from '../support/page-links.ts';
import { ROOT } from '../support/user-project.ts';

const textOf = (page: string) => readFileSync(ROOT + page, 'utf8');
const found = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, match]) => match);

test.each(pagesIn(ROOT))('every link of %s leads somewhere', (page) => {
  expect(brokenLinksIn(ROOT, page)).toEqual([]);
});

test('the README leads to every page', () => {
  const docs = pagesIn(ROOT).filter((page) => page.startsWith('docs/'));
  expect(linksIn(ROOT, 'README.md')).toEqual(expect.arrayContaining(docs));
});

test('the architecture page has the layers that are enforced, in their order', () => {
  const { forbidden } = createRequire(ROOT)('./.dependency-cruiser.cjs');
  const enforced = forbidden.flatMap(({ name }) => found(name, /^([\w/]+)-imports-downward$/g));
  const [, outer, storage] = textOf('docs/architecture.md').split(
    /^## Layers$|^\| Directory of `storage`|^## One place/m,
  );
  const namesIn = (table: string) => found(table, /^\| (`.*?) \|/gm).flatMap((cell) => found(cell, /`(\w+)`/g));
  expect(namesIn(outer)).toEqual([...new Set(enforced.map((name) => name.split('/')[0]))]);
  expect(namesIn(storage)).toEqual(enforced.flatMap((name) => found(name, /^storage\/(\w+)/g)));
});

test('every source file that the architecture page names exists', () => {
  const paths = found(textOf('docs/architecture.md'), /`((?!test|scripts)[\w/-]+\/[\w-]+\.ts|testing\/[\w-]+\.ts)`/g);
  expect(paths.length).toBeGreaterThan(30);
  expect(paths.filter((path) => !existsSync(`${ROOT}src/${path}`))).toEqual([]);
});
