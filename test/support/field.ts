// Real log directories, which lie beside the project and not in it.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

export const FIELD = fileURLToPath(new URL('../../../shared/field', import.meta.url));

export const hasField = existsSync(FIELD);
export const FIELD_NAMES = ['0.11', '2.8', 'old-formats', '3.9', '4.3', '4.3-killed'].map((name) => `kafka-${name}`);

/** Gives the log directory. */
export function unpackField(name: string, dir: string): string {
  execFileSync('tar', ['-xzf', `${FIELD}/${name}.tar.gz`, '-C', dir]);
  return `${dir}/${name}`;
}

/** The results that are listed beside a directory. */
export const expectedIn = (name: string) => JSON.parse(readFileSync(`${FIELD}/expected.json`, 'utf8'))[name];
