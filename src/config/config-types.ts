// These types describe configs as a program passes them. They derive from the tables, so a new row needs nothing here.
import type { BrokerConfigRow } from './definitions/broker.ts';
import type { TopicConfigRow } from './definitions/topic.ts';

/** A duration or a size may have a unit, as in `30d` or `10GiB`. */
type Whole = number | bigint | `${number}${string}`;

interface ValueTypes {
  boolean: boolean | 'true' | 'false';
  int: Whole;
  long: Whole;
  double: number | `${number}${string}`;
  string: string;
  password: string;
  list: string | readonly string[];
}

/** The name of a topic config's broker synonym, if there is exactly one. */
type TwinOf<Row extends TopicConfigRow> = Row[4] extends '' | `${string} ${string}`
  ? never
  : Row[4] extends `${infer Prefix}~`
    ? `${Prefix}${Row[0]}`
    : Row[4];

/** A topic's configs, under Kafka's names. */
export type TopicSettings = { readonly [Row in TopicConfigRow as Row[0]]?: ValueTypes[Row[1]] | undefined };

/** A broker's configs, under Kafka's names. */
export type BrokerSettings = { readonly [Row in BrokerConfigRow as Row[0]]?: ValueTypes[Row[1]] | undefined } & {
  readonly [Row in TopicConfigRow as TwinOf<Row>]?: ValueTypes[Row[1]] | undefined;
} & { readonly [name: `listener.name.${string}`]: string | number | boolean | undefined };
