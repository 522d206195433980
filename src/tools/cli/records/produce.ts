import { Readable } from 'node:stream';
import { type ConfigEntry, describeConfigs, describeOrCreate, Resource } from '../../../client/admin.ts';
import { MAX_INT32, type Properties } from '../../../client/client-config.ts';
import { type Cluster, isRejection } from '../../../client/cluster.ts';
import { batchLimitOf, newProducer, Producer } from '../../../client/producer.ts';
import { rereadableInput, standardInput } from '../../../platform/disk/user-file.ts';
import { KlammError } from '../../../platform/errors.ts';
import { CODECS } from '../../../record/header.ts';
import { propertiesOf, toolProperties, withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { watchInterrupts } from '../interrupt.ts';
import { remark, showProgress } from '../output.ts';
import { createJsonLoader, type JsonLoader, type LoadFlags } from './json-loader.ts';
import { createLineReader, type LineReader, linesOf } from './line-reader.ts';

interface ProduceFlags extends ConnectFlags, LoadFlags {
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

async function configsIfAllowed(cluster: Cluster, topic: string): Promise<ConfigEntry[] | undefined> {
  try {
    return await describeConfigs(cluster, Resource.topic, topic);
  } catch (error) {
    if (isRejection(error, 'TOPIC_AUTHORIZATION_FAILED', 'UNKNOWN_TOPIC_OR_PARTITION')) return undefined;
    throw error;
  }
}

export async function produce(flags: ProduceFlags): Promise<void> {
  if (flags.lineReader !== undefined && !flags.lineReader.endsWith('.LineMessageReader')) {
    throw mistake('--line-reader cannot load a Java class. Use --reader-property, or --json.');
  }
  if (!flags.json && (flags.repartition || flags.allowExpiry))
    throw mistake('--repartition and --allow-expiry go with --json.');
  const readText = flags.json
    ? undefined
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
    const configs = flags.json || config.batchBytes < 0 ? await configsIfAllowed(cluster, topic) : undefined;
    const batchBytes = config.batchBytes >= 0 ? config.batchBytes : configs ? batchLimitOf(configs) : SAFE_BATCH_BYTES;
    const partitionCount = (): number => cluster.topics.get(topic)?.partitions.length ?? partitions.length;
    const input = readText
      ? { chunks: standardInput(), read: readText }
      : await checkedInput(createJsonLoader(flags, { configs, codec: config.codec, partitionCount }));
    const identity = config.isIdempotent ? await newProducer(cluster) : undefined;
    const producer = new Producer(cluster, { ...config, topic, batchBytes, identity });
    let describedAtMs = performance.now();
    await copyInput(producer, input, flags, async () => {
      if (performance.now() - describedAtMs < config.metadataMaxAgeMs) return;
      await cluster.describe([topic]);
      describedAtMs = performance.now();
    });
  });
}

interface Input {
  readonly chunks: AsyncIterable<Buffer>;
  readonly read: LineReader;
}

function explained(error: unknown, line: number, acknowledged: number): unknown {
  if (!(error instanceof KlammError)) return error;
  const cause = error.code === 'KLAMM_BAD_INPUT' ? `Line ${line} ${error.message}.` : error.message;
  return new KlammError(error.code, `${cause} Records acknowledged: ${acknowledged}.`);
}

/** A file is checked to its end first, so that a line which is rejected does not leave half a copy. */
async function checkedInput({ read, readAgain }: JsonLoader): Promise<Input> {
  const file = rereadableInput();
  if (!file) return { chunks: process.stdin, read };
  const progress = showProgress('Lines checked');
  let [lineCount, sizeBytes] = [0, 0];
  async function* measured(): AsyncGenerator<Buffer> {
    for await (const chunk of standardInput()) {
      sizeBytes += chunk.length;
      yield chunk;
    }
  }
  try {
    for await (const lines of linesOf(measured())) {
      for (const line of lines) {
        read(line);
        lineCount++;
      }
      progress.update(lineCount);
    }
    return { chunks: sizeBytes > 0 ? file.reread(sizeBytes) : Readable.from([]), read: readAgain };
  } catch (error) {
    throw explained(error, lineCount + 1, 0);
  } finally {
    progress.clear();
  }
}

async function copyInput(
  producer: Producer,
  { chunks, read }: Input,
  flags: ProduceFlags,
  refresh: () => Promise<void>,
): Promise<void> {
  const progress = showProgress('Records written');
  const interrupt = watchInterrupts();
  if (process.stdin.isTTY) remark(`Each line is a record for ${flags.topic}. Ctrl-D ends.`);
  let lineCount = 0;
  const copying = async (): Promise<void> => {
    for await (const lines of linesOf(chunks)) {
      await refresh();
      for (const line of lines) {
        if (interrupt.hasCome) return;
        const record = read(line);
        if (record) producer.add(record, record.partition ?? flags.partition);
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
    throw explained(error, lineCount + 1, producer.acknowledged);
  } finally {
    progress.clear();
  }
}
