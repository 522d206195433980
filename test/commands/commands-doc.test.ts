import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAGE_PATH, withFreshReference } from '../../scripts/generate-commands-doc.ts';

test('the commands page matches the definitions', () => {
  const page = readFileSync(PAGE_PATH, 'utf8');
  expect(page, 'run: npx tsx scripts/generate-commands-doc.ts').toBe(withFreshReference(page));
});

test('every command has an example in its help', () => {
  const sections = withFreshReference(readFileSync(PAGE_PATH, 'utf8'))
    .split('## Reference')[1]
    .split('\n### ')
    .slice(1);
  expect(sections.length).toBeGreaterThan(10);
  for (const section of sections)
    expect(section).toMatch(new RegExp(`Examples?:\\n[^]*klamm ${section.split('\n')[0]}`));
});
