// The value of `klamm.retention.groups`.

import { type Configs, invalidValue, parseValue, type Rule, toList } from './definition.ts';

const RETENTION_GROUPS = 'klamm.retention.groups';
export const EVERY_GROUP = '*';
export const MAX_NAMED_GROUPS = 100;

/** Gives undefined if the topic waits for no group. The config has no broker default. */
export function retentionGroupsOf(topic: Configs): readonly string[] | undefined {
  const text = topic.get(RETENTION_GROUPS);
  return text?.trim() ? toList(parseValue('list', text) ?? null) : undefined;
}

/** A broker that ignores the config would delete what the groups have not read, so no topic may begin to rely on it. */
export function upgradeRejection(
  before: Configs,
  topic: Configs,
  earlierBrokerIds: readonly number[] = [],
): string | undefined {
  const [brokerId] = earlierBrokerIds;
  if (brokerId === undefined || retentionGroupsOf(before) || !retentionGroupsOf(topic)) return undefined;
  return `${RETENTION_GROUPS} cannot be set while broker ${brokerId} runs an earlier release, which would ignore it. Upgrade that broker, or unregister it if it is gone.`;
}

function faultOf(groups: readonly string[]): string | undefined {
  if (groups.includes('')) return "A group's name must not be empty. Remove the extra comma";
  if (groups.length > MAX_NAMED_GROUPS) return `At most ${MAX_NAMED_GROUPS} groups can be named. Use * for every group`;
  if (groups.includes(EVERY_GROUP))
    return groups.length > 1 ? '* stands for every group with offsets in the topic. Give either * or names' : undefined;
  // A pattern would be taken for a group that never commits, and so fill the disk.
  const pattern = groups.find((group) => group.includes(EVERY_GROUP));
  return pattern && `${pattern} looks like a pattern. Give each group's whole name, or * alone`;
}

export const GROUP_NAMES: Rule = {
  allows: `up to ${MAX_NAMED_GROUPS} groups, or *`,
  rejection(name, value) {
    const fault = faultOf(toList(value));
    return fault && invalidValue(name, String(value), fault);
  },
};
