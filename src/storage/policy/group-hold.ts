// What `klamm.retention.groups` keeps of one partition, given the offsets that groups have committed.

import { EVERY_GROUP } from '../../config/retention-groups.ts';

export const NOT_COMMITTED = -1;

/** Where a group stands in one partition. Any negative offset means that it has committed none there. */
export interface GroupPosition {
  readonly group: string;
  readonly offset: number;
  /** Only a share group has this: how many offsets it has finished beyond `offset`. */
  readonly finishedCount?: number | undefined;
}

/** Records from `offset` on stay. It is 0 where everything stays, and Infinity where nothing need. */
export type GroupHold = {
  readonly offset: number;
  /** This replica does not lead. It deletes only what lies below its leader's start, whatever `offset` says. */
  readonly isFollower?: boolean;
} & (
  | { readonly reason: 'committed' | 'not-committed'; readonly group: string }
  | { readonly reason: 'beyond-end'; readonly group: string; readonly committedOffset: number }
  | { readonly reason: 'offsets-unknown'; readonly cause: string }
  | { readonly reason: 'no-group' }
);

/** `cause` is a clause that says why the offsets are not known. */
export function unknownHold(cause: string): GroupHold {
  return { offset: 0, reason: 'offsets-unknown', cause };
}

/** Orders positions by offset, and then by name, so that every broker and every report names the same group. */
export function isBehind(a: GroupPosition, b: GroupPosition): boolean {
  return a.offset < b.offset || (a.offset === b.offset && a.group < b.group);
}

/** Only the lowest and the highest of the positions matter, so the others may be left out. */
export function holdAt(positions: Iterable<GroupPosition>, logEndOffset: number): GroupHold {
  let lowest: GroupPosition | undefined;
  let highest: GroupPosition | undefined;
  for (const position of positions) {
    if (!lowest || isBehind(position, lowest)) lowest = position;
    if (!highest || isBehind(highest, position)) highest = position;
  }
  if (!lowest || !highest) return { offset: Infinity, reason: 'no-group' };
  if (lowest.offset < 0) return { offset: 0, reason: 'not-committed', group: lowest.group };
  // Such an offset was not reached by reading this log, and its consumer may be reset to the start.
  if (highest.offset > logEndOffset)
    return { offset: 0, reason: 'beyond-end', group: highest.group, committedOffset: highest.offset };
  return { offset: lowest.offset, reason: 'committed', group: lowest.group };
}

/**
 * `groups` is the config's value, and `commits` are all the committed offsets of the topic, in any partition. Under
 * `*`, a group that has an offset in one partition is waited for in all, since it may not have come to the others yet.
 */
export function groupHoldOf(
  groups: readonly string[],
  commits: readonly (GroupPosition & { readonly partition: number })[],
  { partition, logEndOffset }: { partition: number; logEndOffset: number },
): GroupHold {
  const names = groups.includes(EVERY_GROUP) ? commits.map(({ group }) => group) : groups;
  const positions = new Map(names.map((group) => [group, { group, offset: NOT_COMMITTED }]));
  for (const commit of commits)
    if (commit.partition === partition && positions.has(commit.group)) positions.set(commit.group, commit);
  return holdAt(positions.values(), logEndOffset);
}

const MAX_SHOWN_LENGTH = 255;

/** A group's id is any text that a client has sent, so it is quoted, escaped and cut short. */
export function quoteGroup(group: string): string {
  return JSON.stringify(group.length > MAX_SHOWN_LENGTH ? `${group.slice(0, MAX_SHOWN_LENGTH)}...` : group);
}

/** Gives a clause that can follow "since". */
export function describeHold(hold: GroupHold): string {
  switch (hold.reason) {
    case 'committed':
      return `group ${quoteGroup(hold.group)} has committed only up to offset ${hold.offset}`;
    case 'not-committed':
      return `group ${quoteGroup(hold.group)} has committed no offset in this partition`;
    case 'beyond-end':
      return `group ${quoteGroup(hold.group)} has committed offset ${hold.committedOffset}, which is beyond the log's end`;
    case 'offsets-unknown':
      return `the groups' offsets are not known (${hold.cause})`;
    case 'no-group':
      return 'no group has offsets in this topic';
  }
}
