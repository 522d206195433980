import { readFile } from '../../src/platform/disk/files.ts';
import { buildBatch } from '../../src/record/build.ts';
import { digestOf } from '../../src/storage/cleaner/erasure.ts';

const SALT = Buffer.from('0123456789abcdef');

export function erasureOf({ keys = [], headers = {} }, bounds = {}) {
  const digestsOf = (all) =>
    Buffer.concat(all.map((parts) => digestOf(SALT, ...[parts].flat().map((part) => Buffer.from(part)))));
  const tags = Object.entries(headers);
  const everything = { endOffset: Infinity, leaderEpoch: 0 };
  return { id: 'test', salt: SALT, keys: digestsOf(keys), headers: digestsOf(tags), ...everything, ...bounds };
}

/** A batch of one record, `KEY=VALUE`, with headers. */
export function taggedBatch(shorthand: string, headers: Record<string, string>, timestamp = 1000): Buffer {
  const [key, value] = shorthand.split('=').map((text) => Buffer.from(text));
  const tags = Object.entries(headers).map(([name, text]) => ({ name, value: Buffer.from(text) }));
  return buildBatch([{ key, value, timestamp, headers: tags }]);
}

/** The paths of the files below `dir` that hold `text`. The metadata log is left out, for its random ids. */
export function filesWith(disk, text: string, dir = '/data'): string[] {
  return disk.list(dir).flatMap(({ name, isDirectory }) => {
    const path = `${dir}/${name}`;
    if (isDirectory) return name === '__cluster_metadata-0' ? [] : filesWith(disk, text, path);
    return readFile(disk, path).includes(text) ? path : [];
  });
}
