import { describeOrCreate } from '../../../client/admin.ts';
import type { Properties } from '../../../client/client-config.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { Consumer, type ConsumerOptions, type ConsumerPosition } from '../../../client/consumer.ts';
import {
  batchesIn,
  type Fetched,
  type FetchedBatch,
  MAX_FETCH_BYTES,
  PARTITION_FETCH_BYTES,
} from '../../../client/fetch.ts';
import {
  describeTopic,
  type Isolation,
  nameOf,
  offsetsAt,
  Position,
  type TopicPartition,
} from '../../../client/leaders.ts';
import { Membership } from '../../../client/membership.ts';
import { whenReady } from '../../../platform/disk/not-ready.ts';
import { KlammError } from '../../../platform/errors.ts';
import { withTimeout } from '../../../platform/time/clock.ts';
import { openRecords } from '../../../record/cursor.ts';
import { Sink } from '../../../record/sink.ts';
import { propertiesOf, toolProperties, withCluster } from '../connect.ts';
import { type ConnectFlags, commaList, exactlyOne, mistake, type RegistryFlags, topicPattern } from '../flags.ts';
import { watchInterrupts } from '../interrupt.ts';
import { beforeQuietExit, type Progress, remark, showProgress, write } from '../output.ts';
import { decoderOf, type FieldDecoder } from './decoding.ts';
import { type FilterFlags, filterOf, type RecordFilter, type TimeRange, timeRangeOf } from './filter.ts';
import { createFormatter, createJsonFormatter, type Formatter } from './formatter.ts';

interface ConsumeFlags extends ConnectFlags, RegistryFlags, FilterFlags {
  topic?: string[];
  include?: string;
  partition?: number;
  offset?: string;
  fromBeginning?: true;
  untilEnd?: true;
  maxMessages?: number;
  timeoutMs?: number;
  group?: string;
  isolationLevel?: string;
  json?: true;
  formatter?: string;
  formatterProperty?: string[];
  formatterConfig?: string;
  keyDeserializer?: string;
  valueDeserializer?: string;
  skipMessageOnError?: true;
}

const WRITE_BYTES = 256 * 1024;
/** The last commit and the LeaveGroup each get this long, since they may queue behind a join. */
const CLOSE_TIMEOUT_MS = 10_000;

function formatterOf(flags: ConsumeFlags, decode: FieldDecoder | undefined, isolation: Isolation): Formatter {
  const isTerminal = process.stdout.isTTY === true;
  if (flags.json)
    return createJsonFormatter(isTerminal, { decode, isTable: false, mayBeAborted: isolation === 'read_uncommitted' });
  if (flags.formatter !== undefined && !flags.formatter.endsWith('.DefaultMessageFormatter')) {
    throw mistake('--formatter cannot load a Java class. Use --json, or `klamm dump-log` to decode internal topics.');
  }
  const pairs = [...(flags.formatterProperty ?? [])];
  if (flags.keyDeserializer) pairs.push(`key.deserializer=${flags.keyDeserializer}`);
  if (flags.valueDeserializer) pairs.push(`value.deserializer=${flags.valueDeserializer}`);
  return toolProperties('--formatter-property', flags.formatterConfig, pairs, (given) =>
    createFormatter(given, isTerminal, decode),
  );
}

/** A position moves on only over what has been written, so that a commit never covers a record that nobody got. */
class Printer {
  count = 0;
  maxCount: number;
  readonly #output = new Sink(Buffer.allocUnsafe(2 * WRITE_BYTES));
  readonly #format: Formatter;
  readonly #passes: RecordFilter | undefined;
  readonly #skipsErrors: boolean;
  #nextOffset = 0;

  constructor(flags: ConsumeFlags, format: Formatter, passes: RecordFilter | undefined) {
    this.#format = format;
    this.#passes = passes;
    this.#skipsErrors = flags.skipMessageOnError ?? false;
    this.maxCount = flags.maxMessages === undefined || flags.maxMessages < 0 ? Infinity : flags.maxMessages;
  }

  get isDone(): boolean {
    return this.count >= this.maxCount;
  }

  async print(position: ConsumerPosition, fetched: Fetched): Promise<void> {
    this.#nextOffset = position.offset;
    try {
      for (const batch of batchesIn(position, fetched)) {
        if (this.isDone || this.#nextOffset >= position.endOffset) return;
        // After the wait for a schema, the batch goes on at the next offset.
        await whenReady(() => this.#formatBatch(position, batch));
        if (this.#output.at >= WRITE_BYTES) await this.#flush(position);
      }
    } finally {
      await this.#flush(position);
    }
  }

  #formatBatch(position: ConsumerPosition, { header, bytes, isHidden }: FetchedBatch): void {
    for (const cursor = isHidden ? undefined : openRecords(bytes, header); cursor?.next(); ) {
      const [offset, start] = [header.baseOffset + cursor.offsetDelta, this.#output.at];
      if (offset < this.#nextOffset) continue;
      if (this.isDone) return;
      if (offset >= position.endOffset) break;
      try {
        if (!this.#passes || this.#passes(cursor, header)) {
          this.#format(this.#output, cursor, header, position);
          this.count++;
        }
      } catch (error) {
        this.#output.at = start;
        if (!(error instanceof KlammError) || error.code !== 'KLAMM_BAD_INPUT') throw error;
        const fault = `The record at offset ${offset} of ${nameOf(position)} ${error.message}.`;
        if (!this.#skipsErrors)
          throw new KlammError(error.code, `${fault} Add --skip-message-on-error, or use --json.`);
        remark(`Warning: ${fault}`);
      }
      this.#nextOffset = offset + 1;
    }
    this.#nextOffset = Math.max(this.#nextOffset, Math.min(header.lastOffset + 1, position.endOffset));
  }

  async #flush(position: ConsumerPosition): Promise<void> {
    if (this.#output.at > 0) await write(this.#output.written());
    this.#output.at = 0;
    position.offset = this.#nextOffset;
  }
}

interface Following {
  readonly idleLimitMs: number;
  /** From this time on, the partitions are read only to their ends. */
  readonly untilMs: number;
  readonly progress: Progress | undefined;
}

async function follow(
  consumer: Consumer,
  printer: Printer,
  { idleLimitMs, untilMs, progress }: Following,
): Promise<void> {
  let total = Infinity;
  let idleSinceMs = performance.now();
  const leftMs = (): number => Math.max(0, Math.ceil(idleSinceMs + idleLimitMs - performance.now()));
  while (!printer.isDone) {
    if (await consumer.keepUp()) idleSinceMs = performance.now();
    if (Date.now() >= untilMs) await consumer.stopAtEnd();
    if (printer.isDone || consumer.isAtEnd) return;
    if (progress && total === Infinity) total = consumer.offsetsLeft;
    if (total < Infinity) progress?.update(total - consumer.offsetsLeft, total);
    const [wasLate, responses] = [leftMs() === 0, await consumer.fetch(leftMs())];
    for (const [position, fetched] of responses) await printer.print(position, fetched);
    if (responses.some(([, { records }]) => records?.length)) idleSinceMs = performance.now();
    else if (wasLate) return;
  }
}

export async function consume(flags: ConsumeFlags): Promise<void> {
  exactlyOne(flags, ['topic', 'include']);
  const properties = propertiesOf(flags, { 'group.id': flags.group, 'isolation.level': flags.isolationLevel });
  const [times, decode] = [timeRangeOf(flags, Date.now()), await decoderOf(flags)];
  const { untilMs = Infinity } = times;
  // Alone, --from-time only says where to start.
  const passes = filterOf(flags, untilMs < Infinity ? times : {}, decode);
  const [reading, groupOn] = [readConsumerOptions(flags, properties, times), groupOf(flags, properties, passes)];
  const printer = new Printer(flags, formatterOf(flags, decode, reading.isolation), passes);
  // Without a filter, the records themselves show how far the command is.
  const progress = passes && showProgress('Offsets read');
  await withCluster(properties, async (cluster) => {
    const options = { ...reading, group: groupOn(cluster) };
    const consumer = new Consumer(cluster, options);
    // A static member keeps its partitions for its return.
    const leave = async (): Promise<unknown> =>
      properties.text('group.instance.id') ??
      (options.group && withTimeout(cluster.clock, CLOSE_TIMEOUT_MS, options.group.member.leave(), () => {}));
    beforeQuietExit(leave);
    const idleLimitMs = flags.timeoutMs === undefined || flags.timeoutMs < 0 ? Infinity : flags.timeoutMs;
    try {
      await Promise.race([follow(consumer, printer, { idleLimitMs, untilMs, progress }), watchInterrupts().arrival]);
    } finally {
      progress?.clear();
      printer.maxCount = printer.count;
      const hasCommitted = await withTimeout(cluster.clock, CLOSE_TIMEOUT_MS, consumer.commit(), () => false).catch(
        () => false,
      );
      if (!hasCommitted) remark('Warning: the last commit failed, so the group will read some records again.');
      await leave();
    }
    const hasStart = (flags.fromBeginning ?? flags.offset ?? flags.fromTime) !== undefined;
    const isAtLatest = !hasStart && properties.text('auto.offset.reset')?.trim().toLowerCase() !== 'earliest';
    if (printer.count === 0 && isAtLatest && (flags.untilEnd || untilMs < Infinity)) {
      const where = options.group ? "at the group's offsets, or else at the end" : 'at the end';
      remark(`It started ${where}. For the records that are there already, add --from-beginning or --from-time.`);
    }
    remark(`Processed a total of ${printer.count} messages`);
  });
}

/** This is below the most that a connection takes in one response. */
const MAX_RESPONSE_BYTES = 128 * 1024 * 1024;

function outOfRange(message: string): KlammError {
  return new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', message);
}

async function checkedOffset(
  cluster: Cluster,
  partitions: readonly TopicPartition[],
  offset: number,
): Promise<number[]> {
  const [only, ...others] = partitions;
  if (!only || others.length > 0)
    throw mistake('Each partition has offsets of its own. Add --partition, or use --from-time.');
  const [start = 0] = await offsetsAt(cluster, [only], Position.earliest);
  const [end = 0] = await offsetsAt(cluster, [only], Position.latest);
  if (offset >= start && offset <= end) return [offset];
  throw outOfRange(`${nameOf(only)} has no offset ${offset}. Give one from ${start} to ${end}.`);
}

function startOf(
  flags: ConsumeFlags,
  timeMs: number | undefined,
  reset: string,
  isolation: Isolation,
): ConsumerOptions['startOffsets'] {
  const { offset = flags.fromBeginning ? 'earliest' : reset } = flags;
  if (/^\d{1,15}$/.test(offset)) return (cluster, partitions) => checkedOffset(cluster, partitions, Number(offset));
  const word = offset.toLowerCase();
  if (flags.offset !== undefined && word !== 'earliest' && word !== 'latest') {
    throw mistake(`--offset is "${offset}". Give earliest, latest or a number from 0 on.`);
  }
  return (cluster, partitions) => {
    if (timeMs === undefined && word === 'none') {
      throw outOfRange(
        `There is no offset to start from in ${partitions.map(nameOf)[0]}, and auto.offset.reset is none.`,
      );
    }
    return offsetsAt(cluster, partitions, timeMs ?? Position[word as 'latest'], isolation);
  };
}

function topicsOf(
  { topic = [], include, partition = 0 }: ConsumeFlags,
  properties: Properties,
): ConsumerOptions['findTopics'] {
  if (include !== undefined) {
    const [matches, skipsInternal] = [topicPattern(include), properties.flag('exclude.internal.topics', true)];
    return async (cluster) =>
      (await cluster.describe()).filter(({ name, isInternal }) => matches(name) && !(isInternal && skipsInternal));
  }
  const describe = properties.flag('allow.auto.create.topics', false) ? describeOrCreate : describeTopic;
  const names = [...new Set(topic.flatMap((list) => commaList(list)))];
  if (names.length === 0) throw mistake('--topic is empty. Give it a name.');
  return async (cluster) => {
    const topics = await Promise.all(names.map((name) => describe(cluster, name)));
    const short = topics.find(({ partitions }) => partition >= partitions.length);
    if (!short) return topics;
    throw mistake(`${short.name} has the partitions 0 to ${short.partitions.length - 1}, and no ${partition}.`);
  };
}

function groupOf(
  flags: ConsumeFlags,
  properties: Properties,
  filter: RecordFilter | undefined,
): (cluster: Cluster) => ConsumerOptions['group'] {
  const id = properties.text('group.id');
  if (!id) return () => undefined;
  if (filter) throw mistake('A group would commit past the records that a filter hides. Leave out the group.');
  if ((flags.partition ?? flags.offset ?? flags.fromTime) !== undefined) {
    throw mistake(
      'A group chooses its own partitions and offsets. Move it with `klamm consumer-groups --reset-offsets`.',
    );
  }
  properties.choice('group.protocol', ['classic'], 'classic');
  const sessionTimeoutMs = properties.whole('session.timeout.ms', 45_000, 1);
  const terms = {
    groupId: id,
    instanceId: properties.text('group.instance.id') ?? null,
    sessionTimeoutMs,
    heartbeatIntervalMs: properties.whole('heartbeat.interval.ms', Math.min(1000, sessionTimeoutMs >> 2), 1),
  };
  const intervalMs = properties.whole('auto.commit.interval.ms', 5000);
  const commitIntervalMs = properties.flag('enable.auto.commit', true) ? intervalMs : undefined;
  return (cluster) => ({ id, member: new Membership(cluster, terms), commitIntervalMs });
}

/** Reads and checks everything before there is a connection. */
function readConsumerOptions(
  flags: ConsumeFlags,
  properties: Properties,
  { fromMs }: TimeRange,
): Omit<ConsumerOptions, 'group'> {
  const isolation = properties.choice('isolation.level', ['read_uncommitted', 'read_committed'], 'read_uncommitted');
  const reset = properties.choice('auto.offset.reset', ['earliest', 'latest', 'none'], 'latest');
  return {
    startOffsets: startOf(flags, fromMs, reset, isolation),
    findTopics: topicsOf(flags, properties),
    isolation,
    partition: flags.partition,
    stopsAtEnd: flags.untilEnd ?? false,
    maxWaitMs: properties.whole('fetch.max.wait.ms', 500),
    maxBytes: properties.whole('fetch.max.bytes', MAX_FETCH_BYTES, 1, MAX_RESPONSE_BYTES),
    partitionMaxBytes: properties.whole('max.partition.fetch.bytes', PARTITION_FETCH_BYTES, 1),
    metadataMaxAgeMs: properties.whole('metadata.max.age.ms', 5000),
    onOutOfRange(position, nearestOffset) {
      const fact = `${nameOf(position)} no longer has offset ${position.offset}`;
      if (reset === 'none') throw outOfRange(`${fact}, and auto.offset.reset is none.`);
      remark(`Warning: ${fact}. Going on from ${nearestOffset}.`);
    },
  };
}
