// Settings as a program gives them. The types follow the tables, so a new row needs nothing here.
import type { BrokerSettingRow } from './broker-settings.ts';
import type { TopicSettingRow } from './topic-settings.ts';

type Whole = number | bigint | `${number}`;

interface ValueTypes {
  boolean: boolean | 'true' | 'false';
  int: Whole;
  long: Whole;
  double: number | `${number}`;
  string: string;
  password: string;
  list: string | readonly string[];
}

/** The broker's name for a topic setting, if it has just one. */
type TwinOf<Row extends TopicSettingRow> = Row[4] extends '' | `${string} ${string}`
  ? never
  : Row[4] extends `${infer Prefix}~`
    ? `${Prefix}${Row[0]}`
    : Row[4];

/** A topic's settings, under Kafka's names. */
export type TopicSettings = { readonly [Row in TopicSettingRow as Row[0]]?: ValueTypes[Row[1]] | undefined };

/** A broker's settings, under Kafka's names. */
export type BrokerSettings = { readonly [Row in BrokerSettingRow as Row[0]]?: ValueTypes[Row[1]] | undefined } & {
  readonly [Row in TopicSettingRow as TwinOf<Row>]?: ValueTypes[Row[1]] | undefined;
} & { readonly [name: `listener.name.${string}`]: string | number | boolean | undefined };
