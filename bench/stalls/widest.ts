// The widest requests that the layouts allow, so that a new type of request is surveyed without a word here.
import { randomBytes } from 'node:crypto';
import type { Api } from '../../src/protocol/api.ts';
import { type Field, type Fields, isPresent } from '../../src/protocol/layout.ts';
import { Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';

export interface Topic {
  name: string;
  topicId: string;
  partitionCount: number;
}

export interface Case {
  api: Api;
  what: string;
  body(): object;
}

/** With these a request gets past its first checks. A field that is not here has its default. */
const USUAL: Record<string, unknown> = {
  acks: 1,
  timeoutMs: 30_000,
  sessionTimeoutMs: 30_000,
  rebalanceTimeoutMs: 30_000,
  maxBytes: 1 << 20,
  partitionMaxBytes: 1 << 20,
  maxRecords: 500,
  batchSize: 500,
  replicaId: -1,
  resourceType: Resource.Topic,
  resourceTypeFilter: Resource.Topic,
  resourcePatternType: Pattern.literal,
  patternTypeFilter: Pattern.literal,
  operation: Operation.Read,
  permissionType: Permission.allow,
  principal: 'User:other',
  host: '*',
  entityType: 'user',
  allowAutoTopicCreation: false,
  transactionalId: undefined,
  groupInstanceId: null,
  instanceId: null,
  serverAssignor: null,
  subscribedTopicRegex: null,
  transactionalIdPattern: null,
  clusterId: null,
  configurationKeys: null,
  cursor: null,
};
const PARTITION = /^(index|partition|partitionIndex|partitions|partitionIndexes)$/;
const TOPIC = /^(name|topic|topicName|resourceName|subscribedTopicNames)$/;
/** A request needs a few elements beside those of its widest array. */
const SPARE_ELEMENTS = 10;

export const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, at) => make(at));

const presentIn = (fields: Fields, version: number) =>
  Object.entries(fields).filter(([, field]) => isPresent(field, version) && field.tag === undefined);

/** Each array, by the names that lead to it. */
function arraysIn(fields: Fields, version: number): string[][] {
  return presentIn(fields, version).flatMap(([name, { array, type }]) => {
    const inner = array && typeof type === 'object' ? arraysIn(type, version) : [];
    return array ? [[name], ...inner.map((path) => [name, ...path])] : [];
  });
}

/** Fills the arrays along `path` with `counts` elements. They name the topics that are given, or else unknown ones. */
function fill(api: Api, path: string[], counts: number[], topics: readonly Topic[] | undefined): object {
  const prefix = randomBytes(4).toString('hex');
  const sampleOf = (name: string, { type }: Field, depth: number, at: number): unknown => {
    if (typeof type === 'object') return struct(type, depth, at);
    const topic = topics?.[at % topics.length];
    if (type === 'uuid') return topic?.topicId ?? `${prefix}${`${at}`.padStart(13, '0')}A`;
    if (type === 'string') return topic && TOPIC.test(name) ? topic.name : `${prefix}-${at}`;
    return PARTITION.test(name) ? at : type === 'int32' || type === 'int64' || type === 'int8' ? 0 : undefined;
  };
  const struct = (fields: Fields, depth: number, at: number): object => {
    const filled: Record<string, unknown> = {};
    for (const [name, field] of presentIn(fields, api.maxVersion)) {
      if (name === path[depth]) filled[name] = times(counts[depth], (index) => sampleOf(name, field, depth + 1, index));
      else if (name in USUAL) filled[name] = USUAL[name];
      else if (name === 'topicId' && 'name' in fields && isPresent(fields.name, api.maxVersion)) continue;
      else if (!field.array && typeof (field.default ?? '') === 'string') filled[name] = sampleOf(name, field, NaN, at);
    }
    return filled;
  };
  return struct(api.request.fields, 0, 0);
}

/** For each array a request that gives it all the elements, and one that names all the topics, or their partitions. */
export function widestOf(api: Api, maxElements: number, topics: readonly Topic[]): Case[] {
  return arraysIn(api.request.fields, api.maxVersion).flatMap((path) => {
    const withLast = (...last: number[]) => [...times(path.length - last.length, () => 1), ...last];
    const [name, parentName = ''] = path.toReversed();
    const make = (what: string, counts: number[], known?: readonly Topic[]) => ({
      api,
      what: `${what} ${path.join('.')}`,
      body: () => fill(api, path, counts, known),
    });
    const cases = [make('unknown', withLast(maxElements - SPARE_ELEMENTS), path.length > 1 ? topics : undefined)];
    if (/^partition/.test(name) && /topic/i.test(parentName))
      cases.push(make('all', withLast(topics.length, topics[0].partitionCount), topics));
    else if (/^(topics|resources|subscribedTopicNames)$/.test(name))
      cases.push(make('all', withLast(topics.length), topics));
    return cases;
  });
}
