// The JSON files of Kafka's tools: `{"version": 1, "partitions": [{"topic": "orders", "partition": 0, ...}]}`.

import { MAX_INT32 } from '../../../client/client-config.ts';
import { nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { KlammError } from '../../../platform/errors.ts';
import { readJsonFile } from '../user-files.ts';

type Entry = Readonly<Record<string, unknown>>;

export function isWhole(value: unknown, min = 0, max = MAX_INT32): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max;
}

/**
 * The whole file is checked before anything is done. `read` gives an entry's name and value, or else says what it needs.
 */
export function readListFile<T>(
  path: string,
  command: string,
  list: string,
  read: (entry: Entry) => readonly [name: string, value: T] | string,
): T[] {
  const bad = (fault: string): KlammError =>
    new KlammError('KLAMM_BAD_VALUE', `${path} ${fault}. \`klamm ${command} --help\` has an example.`);
  const file = readJsonFile(path) as Entry | null;
  if ((file?.version ?? 1) !== 1) throw bad('has a version other than 1');
  const entries = file?.[list];
  if (!Array.isArray(entries)) throw bad(`has no list of "${list}"`);
  const values = new Map<string, T>();
  for (const [index, entry] of entries.entries()) {
    const found = read(entry ?? {});
    if (typeof found === 'string') throw bad(`needs ${found} in entry ${index + 1}`);
    if (values.has(found[0])) throw bad(`names ${found[0]} twice`);
    values.set(...found);
  }
  return [...values.values()];
}

/** `readRest` gives an entry's other fields, or else says what it needs. */
export function readPartitionsFile<Rest extends object>(
  path: string,
  command: string,
  readRest: (entry: Entry) => Rest | string,
): (TopicPartition & Rest)[] {
  return readListFile(path, command, 'partitions', (entry) => {
    const { topic, partition } = entry;
    if (typeof topic !== 'string' || !isWhole(partition)) return 'a topic and a partition';
    const rest = readRest(entry);
    return typeof rest === 'string' ? rest : [nameOf({ topic, partition }), { topic, partition, ...rest }];
  });
}
