/** A `password` is a string that is never printed or described. It takes no rule, since a rejection shows the value. */
export type ConfigType = 'boolean' | 'string' | 'int' | 'long' | 'double' | 'list' | 'password';

/** Whole numbers are bigints, so that every one prints back exactly. A `number` is a double. */
export type Value = boolean | string | bigint | number | readonly string[];

/** What a value must satisfy beyond its type. */
export interface Rule {
  /** For the documentation. */
  readonly allows: string;
  /** The only words allowed, if there is such a list. */
  readonly choices?: readonly string[];
  /** Kafka's message for a value that breaks the rule. */
  rejection(name: string, value: Value): string | undefined;
}

/** Where a broker config may be changed while the broker runs. */
export type Scope = 'nowhere' | 'broker' | 'cluster' | 'both';

export interface Definition {
  readonly name: string;
  readonly type: ConfigType;
  readonly defaultText: string | null;
  readonly rule: Rule | null;
  readonly summary: string;
  /** Described only once it is set. */
  readonly internal?: boolean;
}

export interface TopicDefinition extends Definition {
  /** The broker configs that supply its default, in order of precedence. */
  readonly synonyms: readonly string[];
}

export interface BrokerDefinition extends Definition {
  readonly scope: Scope;
}

export const INT_MAX = '2147483647';
export const LONG_MAX = '9223372036854775807';

/** A broker config, as a line of a table. */
export type ConfigRow = readonly [
  name: string,
  type: ConfigType,
  fallback: string | null,
  rule: Rule | null,
  scope: Scope,
  summary: string,
];
