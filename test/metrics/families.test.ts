import { expect, it } from 'vitest';
import { PAGE } from '../../scripts/generate-metrics-doc.ts';
import { FAMILIES } from '../../src/metrics/families.ts';

it('gives each family a name of its own, and help that needs no escaping', () => {
  expect(new Set(FAMILIES.map(({ name }) => name)).size).toBe(FAMILIES.length);
  expect(FAMILIES.filter(({ name, help }) => !/^[a-z_]+$/.test(name) || /[\n\\|]/.test(help))).toEqual([]);
});

it('lists them all in the manual', () => {
  expect(PAGE.stored(), PAGE.remedy).toBe(PAGE.fresh());
});
