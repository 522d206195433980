import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAGE_PATH, withFreshTables } from '../../scripts/generate-settings-doc.ts';

test('the settings page matches the definitions', () => {
  const page = readFileSync(PAGE_PATH, 'utf8');
  expect(page, 'run: npx tsx scripts/generate-settings-doc.ts').toBe(withFreshTables(page));
});
