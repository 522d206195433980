import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { CLUSTER_MUTANTS, NODE_MUTANTS } from './mutants.ts';

test.each(Object.entries({ ...NODE_MUTANTS, ...CLUSTER_MUTANTS }))(
  'the mutant "%s" still fits the source',
  (_, [file, pattern]) => {
    const source = readFileSync(new URL(`../../src/${file}`, import.meta.url), 'utf8');
    expect(source.match(new RegExp(pattern, 'g'))).toHaveLength(1);
  },
);
