// The manual's pages and the links between them, in the checkout or in an install.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const textOf = (root: string, page: string) => readFileSync(join(root, page), 'utf8');
const found = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, match]) => match);

export function pagesIn(root: string): string[] {
  const docs = readdirSync(join(root, 'docs'), { recursive: true, encoding: 'utf8' }).map((name) => `docs/${name}`);
  const examples = readdirSync(join(root, 'examples')).map((name) => `examples/${name}/README.md`);
  return ['README.md', 'CHANGELOG.md', ...docs, ...examples]
    .filter((page) => page.endsWith('.md') && existsSync(join(root, page)))
    .sort();
}

export const linksIn = (root: string, page: string) => found(textOf(root, page), /\]\((?!https?:)([^)]+)\)/g);

/** As GitHub makes them. */
const anchorsIn = (text: string) =>
  found(text.toLowerCase(), /^#+ (.*)/gm).map((title) => title.replace(/[^\w -]/g, '').replaceAll(' ', '-'));

export function brokenLinksIn(root: string, page: string): string[] {
  return linksIn(root, page).filter((link) => {
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    if (!existsSync(join(root, target))) return true;
    return anchor !== undefined && !anchorsIn(textOf(root, target)).includes(anchor);
  });
}
