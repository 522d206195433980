// A mirror marks its topics with configs that are hidden from clients:
//
//   klamm.mirror.name        the mirror that writes the topic
//   klamm.mirror.source.id   the topic's id at the source, or the zero id if the source has no ids
//   klamm.mirror.halted.N    why partition N no longer follows the source
//   klamm.mirror.end         LEADER_EPOCH/PRODUCER_ID, which replaces all the others when the mirror stops

import type { Configs } from './definition.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';

export const MIRROR_NAME = 'klamm.mirror.name';
export const MIRROR_SOURCE_ID = 'klamm.mirror.source.id';
export const MIRROR_END = 'klamm.mirror.end';

export const haltMarkOf = (partition: number): string => `klamm.mirror.halted.${partition}`;
export const isMirrorMark = (name: string): boolean => name.startsWith('klamm.mirror.');

/** Records of earlier leader epochs came from the source, whose producer ids are all below `producerId`. */
export interface MirrorEnd {
  readonly leaderEpoch: number;
  readonly producerId: number;
}

export function mirrorEndOf(topic: Configs): MirrorEnd | undefined {
  const fields = topic.get(MIRROR_END)?.split('/');
  return fields && { leaderEpoch: Number(fields[0]), producerId: Number(fields[1]) };
}

/** The other configs speak of this cluster's own brokers, disks and store. */
export function followsSource(name: string): boolean {
  return TOPIC_CONFIGS.has(name) && !/^(remote|local|klamm\.write)\.|\.throttled\.replicas$/.test(name);
}

export function mirroredRejection(topic: string, mirror: string, what: string): string {
  return `${topic} is a copy that the mirror ${mirror} keeps, so ${what}. \`klamm mirror --stop\` ends that.`;
}
