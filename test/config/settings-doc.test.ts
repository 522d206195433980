import { expect, test } from 'vitest';
import { PAGE } from '../../scripts/generate-settings-doc.ts';

test('the configs page matches the definitions', () => {
  expect(PAGE.stored(), PAGE.remedy).toBe(PAGE.fresh());
});
