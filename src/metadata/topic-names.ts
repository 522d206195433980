export const MAX_NAME_LENGTH = 249;
const INTERNAL_TOPICS = ['__consumer_offsets', '__transaction_state', '__share_group_state'];

export function isInternalTopic(name: string): boolean {
  return INTERNAL_TOPICS.includes(name);
}

/** Why no topic can have this name, or undefined if one can. The name becomes part of a path. */
export function topicNameFault(name: string): string | undefined {
  if (name === '') return 'the empty string is not allowed';
  if (name === '.' || name === '..') return `'${name}' is not allowed`;
  if (name.length > MAX_NAME_LENGTH) {
    return `the length of '${name}' is longer than the max allowed length ${MAX_NAME_LENGTH}`;
  }
  if (/^[\w.-]+$/.test(name)) return undefined;
  return `'${name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'`;
}

/** Two names collide if this is the same for both, since metric names cannot tell `.` from `_`. */
export function collisionKey(name: string): string {
  return name.replaceAll('.', '_');
}
