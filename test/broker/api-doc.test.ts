import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAGE_PATH, withFreshTable } from '../../scripts/generate-api-doc.ts';

test('the compatibility page lists the requests that are served', () => {
  const page = readFileSync(PAGE_PATH, 'utf8');
  expect(page, 'run: npx tsx scripts/generate-api-doc.ts').toBe(withFreshTable(page));
});
