import { KlammError } from '../platform/errors.ts';

export const MAX_INT32 = 2 ** 31 - 1;

/** Named values as text, which remember what was asked for, so that the rest can be reported. */
export class Properties {
  readonly #values: Map<string, string>;
  readonly #asked = new Set<string>();

  /** Of a repeated name, the last value counts. */
  constructor(entries: Iterable<readonly [string, string]> = []) {
    this.#values = new Map(entries);
  }

  text(name: string): string | undefined {
    this.#asked.add(name);
    return this.#values.get(name);
  }

  whole(name: string, fallback: number, min = 0, max: number = MAX_INT32): number {
    const text = this.text(name)?.trim();
    if (text === undefined) return fallback;
    if (/^-?\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw badProperty(name, text, `a whole number from ${min} to ${max}`);
  }

  choice<const T extends string>(name: string, choices: readonly T[], fallback: T): T {
    const text = this.text(name)?.trim();
    const choice = text === undefined ? fallback : choices.find((each) => each.toLowerCase() === text.toLowerCase());
    if (choice === undefined) throw badProperty(name, text ?? '', `one of ${choices.join(', ')}`);
    return choice;
  }

  flag(name: string, fallback: boolean): boolean {
    return this.choice(name, ['true', 'false'], `${fallback}`) === 'true';
  }

  unused(): string[] {
    return [...this.#values.keys()].filter((name) => !this.#asked.has(name));
  }
}

function badProperty(name: string, text: string, allowed: string): KlammError {
  return new KlammError('KLAMM_BAD_SETTING', `${name} is "${text}". Make it ${allowed}.`);
}
