/** A `password` is a string that is never printed or described. It takes no rule, since a refusal shows the value. */
export type SettingType = 'boolean' | 'string' | 'int' | 'long' | 'double' | 'list' | 'password';

/** Whole numbers are bigints, so that every one prints back exactly. A `number` is a double. */
export type Value = boolean | string | bigint | number | readonly string[];

/** What a value must satisfy beyond its type. */
export interface Rule {
  /** For the documentation. */
  readonly allows: string;
  /** The only words allowed, if there is such a list. */
  readonly choices?: readonly string[];
  /** Kafka's message for a value that breaks the rule. */
  refusal(name: string, value: Value): string | undefined;
}

/** Where a broker setting may be changed while the broker runs. */
export type Scope = 'nowhere' | 'broker' | 'cluster' | 'both';

export interface Definition {
  readonly name: string;
  readonly type: SettingType;
  readonly defaultText: string | null;
  readonly rule: Rule | null;
  readonly summary: string;
  /** Described only once it is set. */
  readonly internal?: boolean;
}

export interface TopicDefinition extends Definition {
  /** The broker settings that supply its default, in order of precedence. */
  readonly synonyms: readonly string[];
}

export interface BrokerDefinition extends Definition {
  readonly scope: Scope;
}

export const INT_MAX = '2147483647';
export const LONG_MAX = '9223372036854775807';

/** A broker setting, as a line of a table. */
export type SettingRow = readonly [
  name: string,
  type: SettingType,
  fallback: string | null,
  rule: Rule | null,
  scope: Scope,
  summary: string,
];
