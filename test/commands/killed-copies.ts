// `klamm repartition`, killed again and again at chosen requests. It runs against Klamm and against Kafka.
import { expect } from 'vitest';
import { partitionForKey } from '../../src/record/partitioner.ts';
import { seededRandom } from '../support/random.ts';
import { Key, type Passage, passOn, startProxy } from './proxy.ts';
import { Commands, type JsonRecord } from './support.ts';

const SOURCE_PARTITIONS = 3;
const TARGET_PARTITIONS = 5;
const CODECS = ['none', 'gzip', 'zstd'];
/** Old enough that a broker forgets their producer, and young enough for the default retention. */
const AGE_MS = 3 * 86_400_000;

/** What becomes of the request at which the copy dies. A late one reaches the broker during the next run. */
const FATES = ['lost', 'delivered', 'late'] as const;

export function recordsOf(seed: number, count: number, prefix = 'k'): JsonRecord[] {
  const random = seededRandom(seed);
  const startMs = Date.now() - AGE_MS;
  return Array.from({ length: count }, (_, index) => {
    const key = random.chance(0.1) ? null : `${prefix}${random.below(40)}`;
    return {
      key,
      value: key && random.chance(0.05) ? null : `${index} ${'x'.repeat(random.below(60))}`,
      timestamp: startMs + 10 * index - random.below(50),
      headers: [
        { key: 'id', value: `${seed}.${index}` },
        ...(random.chance(0.2) ? [{ key: 'bare', value: null }] : []),
      ],
    };
  });
}

/** Each record once and unchanged, each key in its order and where Java's partitioner puts it. */
export function expectCopy(copied: readonly JsonRecord[], records: readonly JsonRecord[], partitionCount: number) {
  const byKey = (all: readonly JsonRecord[]) => {
    const lists: Record<string, string[]> = {};
    for (const { key, value, timestamp, headers } of all) {
      lists[`${key}`] ??= [];
      lists[`${key}`].push(JSON.stringify([value, timestamp, headers ?? []]));
    }
    lists.null?.sort();
    return lists;
  };
  expect(copied.length).toBe(records.length);
  expect(byKey(copied)).toEqual(byKey(records));
  const strays = copied.filter(
    ({ key, partition }) => key && partition !== partitionForKey(Buffer.from(key), partitionCount),
  );
  expect(strays).toEqual([]);
}

/** `flags` go to the source's creation. */
export async function expectCopyToSurviveKills(
  direct: Commands,
  ports: readonly number[],
  seed: number,
  kills: number,
  flags = '',
) {
  const [source, target] = [`source-${seed}`, `target-${seed}`];
  await direct.ok(`topics --create --topic ${source} --partitions ${SOURCE_PARTITIONS} ${flags}`.trim());
  const parts = CODECS.map((_, partition) => recordsOf(seed * 10 + partition, 60 * kills, `p${partition}k`));
  await Promise.all(
    parts.map((part, at) =>
      direct.write(source, part, '--partition', at, '--compression-codec', CODECS[at], '--batch-size', 3000),
    ),
  );

  const proxy = await startProxy(ports);
  const proxied = new Commands(proxy.address);
  const words = `repartition ${source} ${target} --partitions ${TARGET_PARTITIONS} --config max.message.bytes=1500`;
  const random = seededRandom(seed);
  const late: Passage[] = [];
  for (let run = 0; run < kills; run++) {
    // Two runs in three die at a write, and the third anywhere from its first request on.
    const keys: number[] | undefined = [[Key.produce], [Key.produce, Key.offsetCommit], undefined][
      Math.floor(run / 3) % 3
    ];
    let [countdown, lateCountdown] = [1 + random.below(keys ? 4 : 30), 1 + random.below(3)];
    const fate = FATES[run % 3];
    const { child, ended } = proxied.start(words);
    proxy.onRequest = async (passage) => {
      const isWrite = passage.apiKey === Key.produce || passage.apiKey === Key.offsetCommit;
      if (isWrite && --lateCountdown === 0) for (const earlier of late.splice(0)) await earlier.deliver();
      if (countdown <= 0) return;
      if ((keys && !keys.includes(passage.apiKey)) || --countdown > 0) return passOn(passage);
      child.kill('SIGKILL');
      if (fate === 'delivered') await passage.deliver();
      if (fate === 'late' && isWrite) late.push(passage);
    };
    const { exitCode, stderr } = await ended;
    expect(exitCode, `run ${run} ended before its kill: ${stderr}`).toBe(null);
  }

  const partWay = (await direct.read(target)).length;
  expect(partWay).toBeGreaterThan(0);
  expect(await direct.ok(words)).toContain(`${target} holds all of ${source}.`);
  for (const earlier of late) await earlier.deliver();
  const copied = await direct.read(target);
  expect(partWay).toBeLessThan(copied.length);
  expectCopy(copied, parts.flat(), TARGET_PARTITIONS);
  expect(new Set(copied.filter(({ key }) => key === null).map(({ partition }) => partition)).size).toBe(
    TARGET_PARTITIONS,
  );
}
