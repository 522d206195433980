// The broker configs that delete. Replicas copy each other's deletions, so in a cluster each of these has the value
// that keeps most among all registered brokers, be they up or down. A shorter retention thus begins when the last has
// it.
import type { Value } from './definition.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { toList, toNumber } from './values.ts';

type Choice = (a: Value, b: Value) => Value;

const unlimitedIfNegative = (value: Value): number => (toNumber(value) < 0 ? Infinity : toNumber(value));
const larger: Choice = (a, b) => (unlimitedIfNegative(b) > unlimitedIfNegative(a) ? b : a);
const both: Choice = (a, b) => a === true && b === true;
const common: Choice = (a, b) => toList(a).filter((item) => toList(b).includes(item));

/** By the topic config's name where there is one. `local.retention.*` is left out, since it deletes only copies. */
export const KEEPS_MORE: ReadonlyMap<string, Choice> = new Map([
  ['cleanup.policy', common],
  ['delete.retention.ms', larger],
  ['delete.topic.enable', both],
  ['min.compaction.lag.ms', larger],
  ['offsets.retention.minutes', larger],
  ['retention.bytes', larger],
  ['retention.ms', larger],
  ['transactional.id.expiration.ms', larger],
  ['unclean.leader.election.enable', both],
]);

/** The part of a broker's file that the others must know. */
export function deletingPartOf(file: ReadonlyMap<string, string>): [string, string][] {
  return [...KEEPS_MORE.keys()]
    .flatMap((name) => TOPIC_CONFIGS.get(name)?.synonyms ?? [name])
    .flatMap((name) => (file.has(name) ? [[name, file.get(name)] as [string, string]] : []));
}
