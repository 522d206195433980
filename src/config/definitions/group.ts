// The configs of one group, and the broker's configs for share groups.

import {
  atLeast,
  between,
  type ConfigRow,
  type ConfigType,
  type Definition,
  invalidValue,
  oneOf,
  type Rule,
} from '../definition.ts';

const DURATION = /^by_duration:P(?=.)(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{0,9})?)S)?)?$/i;
const DURATION_UNITS_MS = [86_400_000, 3_600_000, 60_000, 1000];

/** Returns how far back a value of `share.auto.offset.reset` reaches, or undefined if it is no `by_duration`. */
export function resetDurationMsOf(text: string): number | undefined {
  const amounts = text.startsWith('by_duration:') ? DURATION.exec(text)?.slice(1) : undefined;
  return (
    amounts && DURATION_UNITS_MS.reduce((sum, unitMs, at) => sum + Math.floor(Number(amounts[at] ?? 0) * unitMs), 0)
  );
}

const RESET: Rule = {
  allows: 'earliest, latest, or by_duration:PnDTnHnMn.nS',
  rejection(name, value) {
    if (value === 'earliest' || value === 'latest' || resetDurationMsOf(String(value)) !== undefined) return undefined;
    const forms = "either 'earliest', 'latest' or of the format 'by_duration:<PnDTnHnMn.nS>'";
    return invalidValue(
      name,
      String(value),
      `Invalid value \`${value}\` for configuration ${name}. The value must be ${forms}.`,
    );
  },
};

/** The broker has three configs for each of these: `group.TYPE.NAME`, `group.TYPE.min.NAME` and `group.TYPE.max.NAME`. */
// biome-ignore format: a table
const BOUNDED = [
  ['consumer', 'session.timeout.ms', '45000', '45000', '60000', atLeast(1),
    'Under the consumer protocol, a member that is silent for this long is removed.'],
  ['consumer', 'heartbeat.interval.ms', '5000', '5000', '15000', atLeast(1),
    'Under the consumer protocol, how often members are told to send a heartbeat.'],
  ['consumer', 'assignment.interval.ms', '0', '0', '15000', atLeast(0),
    "Under the consumer protocol, the least time between two of a group's assignments."],
  ['share', 'session.timeout.ms', '45000', '45000', '60000', atLeast(1),
    'A member of a share group that is silent for this long is removed.'],
  ['share', 'heartbeat.interval.ms', '5000', '5000', '15000', atLeast(1),
    'How often the members of a share group are told to send a heartbeat.'],
  ['share', 'assignment.interval.ms', '0', '0', '15000', atLeast(0),
    "The least time between two of a share group's assignments."],
  ['share', 'record.lock.duration.ms', '30000', '15000', '60000', atLeast(1000),
    'A record that is not acknowledged or renewed within this time can be delivered again.'],
  ['share', 'delivery.count.limit', '5', '2', '10', between(2, 25),
    'How often a record is delivered before it is archived.'],
  ['share', 'partition.max.record.locks', '2000', '100', '4000', between(100, 10_000),
    "How far delivery may run ahead of a partition's first unfinished record, in offsets."],
] as const;

type BoundedRow = (typeof BOUNDED)[number];
type BrokerRowOf<Row extends BoundedRow> = Row extends unknown
  ? readonly [`group.${Row[0]}.${'' | 'min.' | 'max.'}${Row[1]}`, 'int', string, Rule, 'nowhere', string]
  : never;
type NameOf<Row extends BoundedRow> = Row extends unknown ? `${Row[0]}.${Row[1]}` : never;

export const BOUNDED_BROKER_CONFIGS = BOUNDED.flatMap(([type, name, usual, min, max, rule, summary]) => [
  [`group.${type}.${name}`, 'int', usual, rule, 'nowhere', summary],
  [`group.${type}.min.${name}`, 'int', min, rule, 'nowhere', `The lowest ${type}.${name} that a group may have.`],
  [`group.${type}.max.${name}`, 'int', max, rule, 'nowhere', `The highest ${type}.${name} that a group may have.`],
]) as unknown as readonly BrokerRowOf<BoundedRow>[];

// biome-ignore format: a table
export const SHARE_CONFIGS = [
  ['group.share.max.size', 'int', '200', between(1, 1000), 'nowhere',
    'The most members in a share group.'],
  ['group.share.max.share.sessions', 'int', '2000', atLeast(1), 'nowhere',
    'The most share consumers that fetch from this broker at one time.'],
  ['group.share.assignors', 'list', 'simple', oneOf('simple'), 'nowhere',
    "How a share group's partitions are spread over its members."],
  ['share.coordinator.state.topic.num.partitions', 'int', '50', atLeast(1), 'nowhere',
    'The partitions that __share_group_state is created with.'],
  ['share.coordinator.state.topic.replication.factor', 'int', '3', between(1, 32_767), 'nowhere',
    'The replicas of __share_group_state in a cluster. Share groups wait until it has so many brokers.'],
  ['share.coordinator.state.topic.min.isr', 'int', '2', atLeast(1), 'nowhere',
    'The min.insync.replicas that __share_group_state is created with, or its replicas if those are fewer.'],
  ['share.coordinator.state.topic.segment.bytes', 'int', '104857600', atLeast(1), 'nowhere',
    'The segment.bytes that __share_group_state is created with.'],
  ['share.coordinator.state.topic.compression.codec', 'int', '0', between(0, 4), 'nowhere',
    'How __share_group_state is compressed: 0 for not at all, then gzip, snappy, lz4 and zstd.'],
  ['share.coordinator.state.topic.prune.interval.ms', 'int', '300000', atLeast(1), 'nowhere',
    'How often the records of __share_group_state that snapshots have replaced are deleted.'],
  ['share.coordinator.snapshot.update.records.per.snapshot', 'int', '500', between(0, 500), 'nowhere',
    "After this many changes, a share group's whole state in a partition is written anew."],
  ['errors.deadletterqueue.auto.create.topics.enable', 'boolean', 'false', null, 'both',
    "Whether a share group's dead-letter topic is created when it is first needed."],
  ['errors.deadletterqueue.topic.name.prefix', 'string', 'dlq.', null, 'both',
    'What the name of a dead-letter topic must begin with.'],
] as const satisfies readonly ConfigRow[];

// biome-ignore format: a table
const OWN = [
  ['share.auto.offset.reset', 'string', 'latest', RESET,
    'Where a share group begins in a partition that it has not read before.'],
  ['share.isolation.level', 'string', 'read_uncommitted', oneOf('read_committed', 'read_uncommitted'),
    'Whether a share group gets the records of open and aborted transactions.'],
  ['share.renew.acknowledge.enable', 'boolean', 'true', null,
    'Whether the members of a share group may renew their locks.'],
  ['errors.deadletterqueue.topic.name', 'string', '', null,
    'The topic that gets a dead letter for each record that is rejected or reaches its delivery limit.'],
  ['errors.deadletterqueue.copy.record.enable', 'boolean', 'false', null,
    "Whether a dead letter has the record's key, value and headers, and not only its place."],
] as const satisfies readonly (readonly [string, ConfigType, string, Rule | null, string])[];

export type GroupConfigName = NameOf<BoundedRow> | (typeof OWN)[number][0];

export interface GroupDefinition extends Definition {
  /** These broker configs give the default and the bounds. */
  readonly broker?: { readonly usual: string; readonly min: string; readonly max: string };
}

export const GROUP_CONFIGS: ReadonlyMap<string, GroupDefinition> = new Map(
  [
    ...BOUNDED.map(([type, name, defaultText, , , rule, summary]): GroupDefinition => {
      const broker = {
        usual: `group.${type}.${name}`,
        min: `group.${type}.min.${name}`,
        max: `group.${type}.max.${name}`,
      };
      return { name: `${type}.${name}`, type: 'int', defaultText, rule, summary, broker };
    }),
    ...OWN.map(([name, type, defaultText, rule, summary]) => ({ name, type, defaultText, rule, summary })),
  ].map((definition) => [definition.name, definition]),
);
