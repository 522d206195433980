import { expect, test } from 'vitest';
import { PAGE } from '../../scripts/generate-commands-doc.ts';

test('the commands page matches the definitions', () => {
  expect(PAGE.stored(), PAGE.remedy).toBe(PAGE.fresh());
});

test('every command has an example in its help', () => {
  const sections = PAGE.fresh().split('## Reference')[1].split('\n### ').slice(1);
  expect(sections.length).toBeGreaterThan(10);
  for (const section of sections)
    expect(section).toMatch(new RegExp(`Examples?:\\n[^]*klamm ${section.split('\n')[0]}`));
});
