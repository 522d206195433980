// Kafka ships no store, so the yardstick is the store itself: MinIO, on the same cores.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { GetObjectCommand, paginateListObjectsV2, S3Client } from '@aws-sdk/client-s3';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { S3_KEYS, startMinio } from '../../test/support/stores.ts';
import { until } from '../../test/support/until.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { fetchLoad } from '../load/fetch.ts';
import { FILL_BATCH_RECORDS, PARTITIONS, produceLoad } from '../load/produce.ts';
import { produceTimesMs } from '../load/steady.ts';
import { flushDisk, PROMPT_DELETES } from '../topics.ts';
import { formatSize, GB, MB, percentile } from '../units.ts';
import { peakMemoryMb, resetPeakMemory, secondsOf } from '../usage.ts';

type Minio = Awaited<ReturnType<typeof startMinio>>;

const TOPIC = 'tiered';
const ROUNDS = 3;
const USUAL_MS = 5000;
const BRISK = { 'remote.log.manager.task.interval.ms': 200, 'log.retention.check.interval.ms': 200 };

async function withStore<T>(broker: BrokerProcess, use: (minio: Minio) => Promise<T>): Promise<T> {
  const minio = await startMinio();
  try {
    await broker.restart({ 'remote.log.storage.system.enable': true, ...minio.settings('bench') });
    return await use(minio);
  } finally {
    await broker.stop();
    await minio.close();
  }
}

/** Afterwards each partition has one empty segment on the disk. */
async function fillStore(broker: BrokerProcess, sizeBytes: number, segmentBytes: number) {
  const settings = { 'remote.storage.enable': true, 'segment.bytes': Math.max(1 << 20, Math.round(segmentBytes)) };
  await broker.createTopic(TOPIC, settings, PARTITIONS);
  await produceLoad(broker, TOPIC, eventBatch(FILL_BATCH_RECORDS, 100), { maxBytes: sizeBytes });
  await broker.configure(TOPIC, { 'local.retention.ms': 1 });
  for (let partition = 0; partition < PARTITIONS; partition++) {
    const endOffset = await broker.endOffset(TOPIC, partition);
    const isRemote = () =>
      readdirSync(join(broker.directory, `${TOPIC}-${partition}`)).every(
        (name) => !name.endsWith('.log') || Number.parseInt(name, 10) === endOffset,
      );
    await until('the uploads', isRemote, { timeoutMs: 600_000, everyMs: 100 });
  }
  await flushDisk(broker);
}

/** Whole objects, as many at a time as the replay has consumers, and the bytes are dropped unchecked. */
async function downloadRate({ endpoint, bucket: Bucket }: Minio): Promise<number> {
  const client = new S3Client({
    endpoint,
    forcePathStyle: true,
    region: S3_KEYS['klamm.remote.region'],
    responseChecksumValidation: 'WHEN_REQUIRED',
    credentials: {
      accessKeyId: S3_KEYS['klamm.remote.access.key.id'],
      secretAccessKey: S3_KEYS['klamm.remote.secret.access.key'],
    },
  });
  const keys: string[] = [];
  for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket }))
    keys.push(...Contents.flatMap(({ Key }) => (Key.endsWith('.log') ? Key : [])));
  const queue = keys.values();
  let bytes = 0;
  const lane = async () => {
    for (const Key of queue)
      for await (const piece of (await client.send(new GetObjectCommand({ Bucket, Key }))).Body) bytes += piece.length;
  };
  const seconds = await secondsOf(() => Promise.all(Array.from({ length: PARTITIONS }, lane)));
  client.destroy();
  assert(bytes > 0, 'The store holds no segment');
  return bytes / MB / seconds;
}

async function replayRate(broker: BrokerProcess): Promise<number> {
  const { bytes, cost } = await fetchLoad(broker, TOPIC, { maxBytes: 1 << 20, maxWaitMs: 30_000 });
  return bytes / MB / cost.seconds;
}

/**
 * The replay is kcat's, since one in this process would delay the client that times the writes. With MinIO it fills
 * the cores, so the last two figures tell the broker's part in the delay from the scheduler's.
 */
async function latencyFigures(broker: BrokerProcess, minio: Minio, scale: number): Promise<Figure[]> {
  await broker.createTopic('local');
  const p99 = async (when: string, during: () => Promise<unknown>): Promise<Figure> => {
    const value = percentile(await produceTimesMs(broker, 'local', during), 99);
    return { title: `Produce p99 ${when}`, unit: 'ms', value };
  };
  const kcat = ['kcat', '-b', broker.address, '-t', TOPIC, '-C', '-e', '-q', '-f', ''];
  const pause = () => sleep(USUAL_MS * scale);
  const spin = () => runCommand(['timeout', `${(USUAL_MS * scale) / 1000}`, 'sha256sum', '/dev/zero']);
  await p99('', pause);
  return [
    await p99('with no replay', pause),
    await p99('while kcat replays from S3', () => outputOf(runCommand(kcat))),
    await p99('with no replay, and other programs on every core', () =>
      Promise.all(Array.from({ length: availableParallelism() }, spin)),
    ),
    await p99('while kcat replays, with it and MinIO at idle priority', async () => {
      await outputOf(runCommand(['chrt', '--all-tasks', '--idle', '--pid', '0', `${minio.pid()}`]));
      await outputOf(runCommand(['chrt', '--idle', '0', ...kcat]));
    }),
  ];
}

const ownBroker = () => ({ ...PROMPT_DELETES, ...BRISK });

const replay: Line = {
  name: 'replay',
  only: 'klamm',
  ownBroker,
  measure: (broker, scale) =>
    withStore(broker, async (minio) => {
      await fillStore(broker, GB * scale, 64 * MB * scale);
      const rounds: number[][] = [];
      while (rounds.length <= ROUNDS) rounds.push([await downloadRate(minio), await replayRate(broker)]);
      // The first round warms up.
      const [plain, replayed] = [0, 1].map((at) =>
        percentile(
          rounds.slice(1).map((round) => round[at]),
          50,
        ),
      );
      return [
        { title: 'Plain download from S3', unit: 'MB/s', value: plain },
        { title: 'Replay from S3', unit: 'MB/s', value: replayed },
        { title: 'Replay from S3', unit: '% of a plain download', value: (100 * replayed) / plain },
        ...(await latencyFigures(broker, minio, scale)),
      ];
    }),
};

function memoryLine(name: string, segmentBytes: number): Line {
  return {
    name,
    only: 'klamm',
    ownBroker,
    runs: 1,
    measure: (broker, scale) =>
      withStore(broker, async () => {
        resetPeakMemory(broker);
        await fillStore(broker, 2 * GB * scale, segmentBytes * scale);
        await replayRate(broker);
        const title = `Peak memory to upload and replay segments of ${formatSize(segmentBytes * scale)}`;
        return [{ title, unit: 'MB', value: peakMemoryMb(broker) }];
      }),
  };
}

export const tiering: Group = {
  name: 'tiering',
  lines: [replay, memoryLine('small-segments', 16 * MB), memoryLine('large-segments', 500 * MB)],
};
