import { describeConfigs, describeOrCreate, Resource } from '../../../client/admin.ts';
import { MAX_INT32, type Properties } from '../../../client/client-config.ts';
import { type Cluster, isRejection } from '../../../client/cluster.ts';
import { batchLimitOf, newProducer, Producer } from '../../../client/producer.ts';
import { KlammError } from '../../../platform/errors.ts';
import { CODECS } from '../../../record/header.ts';
import { propertiesOf, toolProperties, withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { watchInterrupts } from '../interrupt.ts';
import { remark, showProgress } from '../output.ts';
import { createLineReader, type LineReader, linesOf } from './line-reader.ts';
import { readJsonLine } from './record-json.ts';

interface ProduceFlags extends ConnectFlags {
  topic: string;
  partition?: number;
  json?: true;
  readerProperty?: string[];
  readerConfig?: string;
  lineReader?: string;
  compressionCodec?: string;
  requestRequiredAcks?: string;
  sync?: true;
  timeout?: number;
  batchSize?: number;
  maxMemoryBytes?: number;
  messageSendMaxRetries?: number;
  retryBackoffMs?: number;
  requestTimeoutMs?: number;
  maxBlockMs?: number;
  metadataExpiryMs?: number;
}

/** A user who may not read the topic's limit gets Java's default batch size. */
const SAFE_BATCH_BYTES = 16_384;

function readConfigs(properties: Properties) {
  const acks = Number(properties.choice('acks', ['all', '-1', '1', '0'], 'all').replace('all', '-1'));
  const isIdempotent = properties.flag('enable.idempotence', acks === -1);
  if (isIdempotent && acks !== -1) throw mistake('enable.idempotence=true needs acks=all.');
  if (properties.text('transactional.id') !== undefined)
    throw mistake('produce has no transactions. Remove transactional.id.');
  return {
    acks,
    isIdempotent,
    codec: properties.choice('compression.type', CODECS, 'none'),
    maxRetries: properties.whole('retries', MAX_INT32),
    lingerMs: properties.whole('linger.ms', 0),
    batchBytes: properties.whole('batch.size', -1),
    bufferBytes: properties.whole('buffer.memory', 32 * 1024 * 1024, 1),
    metadataMaxAgeMs: properties.whole('metadata.max.age.ms', 300_000),
  };
}

async function batchLimitFor(cluster: Cluster, topic: string): Promise<number> {
  try {
    return batchLimitOf(await describeConfigs(cluster, Resource.topic, topic));
  } catch (error) {
    if (isRejection(error, 'TOPIC_AUTHORIZATION_FAILED', 'UNKNOWN_TOPIC_OR_PARTITION')) return SAFE_BATCH_BYTES;
    throw error;
  }
}

export async function produce(flags: ProduceFlags): Promise<void> {
  if (flags.lineReader !== undefined && !flags.lineReader.endsWith('.LineMessageReader')) {
    throw mistake('--line-reader cannot load a Java class. Use --reader-property, or --json.');
  }
  const read = flags.json
    ? readJsonLine
    : toolProperties('--reader-property', flags.readerConfig, flags.readerProperty, createLineReader);
  const properties = propertiesOf(flags, {
    acks: flags.requestRequiredAcks,
    'compression.type': flags.compressionCodec,
    'linger.ms': flags.timeout,
    'batch.size': flags.batchSize,
    'buffer.memory': flags.maxMemoryBytes,
    retries: flags.messageSendMaxRetries,
    'retry.backoff.ms': flags.retryBackoffMs,
    'request.timeout.ms': flags.requestTimeoutMs,
    'default.api.timeout.ms': flags.maxBlockMs,
    'metadata.max.age.ms': flags.metadataExpiryMs,
  });
  const config = readConfigs(properties);
  const { topic, partition = 0 } = flags;
  await withCluster(properties, async (cluster) => {
    const { partitions } = await describeOrCreate(cluster, topic);
    if (partition >= partitions.length)
      throw mistake(`${topic} has the partitions 0 to ${partitions.length - 1}, and no ${partition}.`);
    const batchBytes = config.batchBytes < 0 ? await batchLimitFor(cluster, topic) : config.batchBytes;
    const identity = config.isIdempotent ? await newProducer(cluster) : undefined;
    const producer = new Producer(cluster, { ...config, topic, batchBytes, identity });
    let describedAtMs = performance.now();
    await copyInput(producer, read, flags, async () => {
      if (performance.now() - describedAtMs < config.metadataMaxAgeMs) return;
      await cluster.describe([topic]);
      describedAtMs = performance.now();
    });
  });
}

async function copyInput(
  producer: Producer,
  read: LineReader,
  flags: ProduceFlags,
  refresh: () => Promise<void>,
): Promise<void> {
  const progress = showProgress('Records written');
  const interrupt = watchInterrupts();
  if (process.stdin.isTTY) remark(`Each line is a record for ${flags.topic}. Ctrl-D ends.`);
  let lineCount = 0;
  const copying = async (): Promise<void> => {
    for await (const lines of linesOf(process.stdin)) {
      await refresh();
      for (const line of lines) {
        if (interrupt.hasCome) return;
        producer.add(read(line), flags.partition);
        lineCount++;
        if (flags.sync) await producer.flush();
      }
      await producer.release();
      if (!process.stdin.isTTY) progress.update(producer.acknowledged);
    }
  };
  // A failed batch is reported at once, though the input may stay quiet for long.
  const failed = new Promise((resolve) => producer.failure.addEventListener('abort', resolve));
  try {
    await Promise.race([copying(), interrupt.arrival, failed]).finally(() => producer.flush());
    if (interrupt.hasCome && !process.stdin.isTTY)
      throw new KlammError('KLAMM_INTERRUPTED', 'A signal came before the end of the input.');
  } catch (error) {
    if (!(error instanceof KlammError)) throw error;
    const cause = error.code === 'KLAMM_BAD_INPUT' ? `Line ${lineCount + 1} ${error.message}.` : error.message;
    throw new KlammError(error.code, `${cause} Records acknowledged: ${producer.acknowledged}.`);
  } finally {
    progress.clear();
  }
}
