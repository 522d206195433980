// `klamm.first.users` is JSON. Each user has one password, or one for each mechanism:
//
//   {"alice": "secret", "bob": {"SCRAM-SHA-512": "secret"}}

import { ConfigError } from './definition.ts';

export const FIRST_USERS = 'klamm.first.users';
const SCRAM_MECHANISMS = ['SCRAM-SHA-256', 'SCRAM-SHA-512'] as const;

export interface FirstCredential {
  readonly name: string;
  readonly mechanism: (typeof SCRAM_MECHANISMS)[number];
  readonly password: string;
}

export function forEachMechanism(name: string, password: string): FirstCredential[] {
  return SCRAM_MECHANISMS.map((mechanism) => ({ name, mechanism, password }));
}

/** The text holds passwords, so no error repeats any of it. */
export function parseFirstUsers(text: string): FirstCredential[] {
  const fault = new ConfigError(FIRST_USERS, `${FIRST_USERS} must be JSON of the form {"alice":"secret"}.`);
  const entriesOf = (value: unknown): [string, unknown][] => {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) throw fault;
    return Object.entries(value);
  };
  let users: unknown;
  try {
    users = JSON.parse(text);
  } catch {
    throw fault;
  }
  return entriesOf(users).flatMap(([name, given]) => {
    if (typeof given === 'string' && given !== '') return forEachMechanism(name, given);
    return entriesOf(given).map(([key, password]) => {
      const mechanism = SCRAM_MECHANISMS.find((each) => each === key);
      if (!mechanism || typeof password !== 'string' || password === '') throw fault;
      return { name, mechanism, password };
    });
  });
}

/** A later password of a user and a mechanism replaces an earlier one. */
export function firstUsersText(credentials: readonly FirstCredential[]): string {
  const users = new Map<string, object>();
  for (const { name, mechanism, password } of credentials)
    users.set(name, { ...users.get(name), [mechanism]: password });
  return JSON.stringify(Object.fromEntries(users));
}
