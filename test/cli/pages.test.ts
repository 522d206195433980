import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/user-project.ts';

const DOCS = readdirSync(`${ROOT}docs`).flatMap((name) => (name.endsWith('.md') ? [`docs/${name}`] : []));

const textOf = (page: string) => readFileSync(ROOT + page, 'utf8');
const found = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, match]) => match);
const linksIn = (page: string) => found(textOf(page), /\]\((?!https?:)([^)]+)\)/g);

/** As GitHub makes them. */
const anchorsIn = (page: string) =>
  found(textOf(page).toLowerCase(), /^#+ (.*)/gm).map((title) => title.replace(/[^\w -]/g, '').replaceAll(' ', '-'));

test.each(['README.md', ...DOCS])('every link of %s leads somewhere', (page) => {
  const broken = linksIn(page).filter((link) => {
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(ROOT + target) || (anchor !== undefined && !anchorsIn(target).includes(anchor));
  });
  expect(broken).toEqual([]);
});

test('the README leads to every page', () => {
  expect(linksIn('README.md')).toEqual(expect.arrayContaining(DOCS));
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
