// Reads YAML for a caller that knows the type of each field. Every scalar stays the text that was typed, so `no` is not
// false, `010` is not 8, and 9223372036854775807 keeps its digits.

import type * as Yaml from 'yaml';
import { nearestName } from '../../../config/unknown-keys.ts';
import { type KlammError, messageOf } from '../../../platform/errors.ts';
import { loadPackage } from '../../../platform/lazy.ts';
import { fileFault, readTextFile } from '../user-files.ts';

/** Every topic of a large cluster may use the same few anchors. */
const MAX_ALIASES = 1_000_000;

export const yamlPackage = (): typeof Yaml => loadPackage('yaml');

type Path = readonly (string | number)[];

/** A value of the file, which knows where it stands, so that each fault names its line. */
export class Field {
  readonly #value: unknown;
  readonly #path: Path;
  readonly #faultAt: (path: Path, cause: string) => KlammError;

  constructor(value: unknown, path: Path, faultAt: (path: Path, cause: string) => KlammError) {
    this.#value = value;
    this.#path = path;
    this.#faultAt = faultAt;
  }

  fault(cause: string): KlammError {
    return this.#faultAt(this.#path, cause);
  }

  /** The value is never shown, since a secret may have been put in the wrong place. */
  mustBe(expected: string): KlammError {
    const [parent, last] = [this.#path.at(-2), this.#path.at(-1) ?? 'the file'];
    return this.fault(`${typeof last === 'number' ? `entry ${last + 1} of ${parent}` : last} must be ${expected}.`);
  }

  get isList(): boolean {
    return Array.isArray(this.#value);
  }

  text(): string {
    if (typeof this.#value === 'string') return this.#value;
    throw this.mustBe(this.#value === null ? 'given a value' : 'a single value');
  }

  /** An empty value counts as an empty list. */
  items(): Field[] {
    const items = this.#value ?? [];
    if (!Array.isArray(items)) throw this.mustBe('a list, with "- " before each entry');
    return items.map((item, index) => new Field(item, [...this.#path, index], this.#faultAt));
  }

  /** An empty value counts as an empty mapping. */
  entries(): [string, Field][] {
    const map = this.#value ?? new Map();
    if (!(map instanceof Map)) throw this.mustBe('a mapping, with lines such as "name: value"');
    return [...map].map(([key, value]) => {
      if (typeof key !== 'string')
        throw this.mustBe('a mapping with names as its keys. Put a name like null in quotes');
      return [key, new Field(value, [...this.#path, key], this.#faultAt)];
    });
  }

  /** Any other field is rejected, since a misspelt one would be ignored. Those that begin with `x-` hold anchors. */
  fields<const Name extends string>(names: readonly Name[]): Partial<Record<Name, Field>> {
    const entries = this.entries().filter(([name]) => !name.startsWith('x-'));
    for (const [name, field] of entries) {
      if (names.includes(name as Name)) continue;
      const nearest = nearestName(name, names);
      throw field.fault(
        `"${name}" is no field here. ${nearest ? `Did you mean ${nearest}?` : `Use ${names.join(', ')}.`}`,
      );
    }
    return Object.fromEntries(entries) as Partial<Record<Name, Field>>;
  }

  whole(max: number): number {
    const value = /^\d+$/.test(this.text()) ? Number(this.#value) : NaN;
    if (value >= 1 && value <= max) return value;
    throw this.mustBe(`a whole number from 1 to ${max}`);
  }

  flag(): boolean {
    if (/^(true|yes|on|false|no|off)$/i.test(this.text())) return /^(true|yes|on)$/i.test(this.text());
    throw this.mustBe('true or false');
  }

  choice<const Choice extends string>(choices: readonly Choice[]): Choice {
    const spelt = this.text().replace(/[_-]/g, '').toLowerCase();
    const choice = choices.find((each) => each.toLowerCase() === spelt);
    if (choice !== undefined) return choice;
    throw this.mustBe(`one of ${choices.join(', ')}`);
  }
}

export function readYamlFile(path: string): Field {
  const { LineCounter, isCollection, isMap, isNode, isScalar, parseDocument, visit } = yamlPackage();
  const lineCounter = new LineCounter();
  const lineOf = (node: unknown): number | undefined =>
    isNode(node) && node.range ? lineCounter.linePos(node.range[0]).line : undefined;
  // The library's own search for repeated keys compares each key with every other.
  const document = parseDocument(readTextFile(path).replace(/\r\n?/g, '\n'), {
    schema: 'failsafe',
    customTags: ['null'],
    merge: true,
    uniqueKeys: false,
    prettyErrors: false,
    lineCounter,
  });
  const [error] = [...document.errors, ...document.warnings];
  if (error) {
    const advice: Partial<Record<Yaml.ErrorCode, string>> = {
      MULTIPLE_DOCS: 'A second document begins here. Join the two, or give each its own file',
      BAD_ALIAS: 'A * by itself needs quotes: "*"',
    };
    throw fileFault(path, lineCounter.linePos(error.pos[0]).line, `${advice[error.code] ?? error.message}.`);
  }
  visit(document, {
    Map(_, map) {
      const lines = new Map<unknown, number | undefined>();
      for (const { key } of map.items) {
        if (!isScalar(key) || key.source === '<<') continue;
        if (lines.has(key.value))
          throw fileFault(path, lineOf(key), `${key.value} is given at line ${lines.get(key.value)} already.`);
        lines.set(key.value, lineOf(key));
      }
    },
  });
  const faultAt = (steps: Path, cause: string): KlammError => {
    let [node, line]: [unknown, number | undefined] = [document.contents, undefined];
    // A field that an alias has brought gets the line of the alias.
    for (const step of steps) {
      const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
      node = isCollection(node) ? node.get(step, true) : undefined;
      line = lineOf(pair?.key ?? node) ?? line;
    }
    return fileFault(path, line, cause);
  };
  try {
    return new Field(document.toJS({ mapAsMap: true, maxAliasCount: MAX_ALIASES }), [], faultAt);
  } catch (cause) {
    throw fileFault(path, undefined, `${messageOf(cause)}.`);
  }
}
