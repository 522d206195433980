import { expect, test } from 'vitest';
import { PAGE } from '../../scripts/generate-api-doc.ts';

test('the compatibility page lists the requests that are served', () => {
  expect(PAGE.stored(), PAGE.remedy).toBe(PAGE.fresh());
});
