import { Consumer, type Place } from '../../../client/consumer.ts';
import { batchesIn, type Fetched, type FetchedBatch } from '../../../client/fetch.ts';
import { nameOf } from '../../../client/leaders.ts';
import { KlammError } from '../../../platform/errors.ts';
import { openRecords } from '../../../record/cursor.ts';
import { Sink } from '../../../record/sink.ts';
import { propertiesOf, toolProperties, withCluster } from '../connect.ts';
import type { ConsumeFlags } from '../definitions/consume.ts';
import { exactlyOne, mistake } from '../definitions/shared.ts';
import { watchInterrupts } from '../interrupt.ts';
import { beforeQuietExit, remark, write } from '../output.ts';
import { readConsumerOptions } from './consumer-options.ts';
import { createFormatter, createJsonFormatter, type Formatter } from './formatter.ts';

const WRITE_BYTES = 256 * 1024;
/** The wait for the last commit, and for the leaving, which may queue behind a join. */
const MAX_FAREWELL_MS = 10_000;

function formatterOf(flags: ConsumeFlags): Formatter {
  const isTerminal = process.stdout.isTTY === true;
  if (flags.json) return createJsonFormatter(isTerminal);
  if (flags.formatter !== undefined && !flags.formatter.endsWith('.DefaultMessageFormatter')) {
    throw mistake('--formatter cannot load a Java class. Use --json, or `klamm dump-log` to decode internal topics.');
  }
  const pairs = [...(flags.formatterProperty ?? [])];
  if (flags.keyDeserializer) pairs.push(`key.deserializer=${flags.keyDeserializer}`);
  if (flags.valueDeserializer) pairs.push(`value.deserializer=${flags.valueDeserializer}`);
  return toolProperties('--formatter-property', flags.formatterConfig, pairs, (given) =>
    createFormatter(given, isTerminal),
  );
}

/** A place moves on only over what has been written, so that a commit never covers a record that nobody got. */
class Printer {
  count = 0;
  maxCount: number;
  readonly #output = new Sink(Buffer.allocUnsafe(2 * WRITE_BYTES));
  readonly #format: Formatter;
  readonly #skipsErrors: boolean;
  #nextOffset = 0;

  constructor(flags: ConsumeFlags) {
    this.#format = formatterOf(flags);
    this.#skipsErrors = flags.skipMessageOnError ?? false;
    this.maxCount = flags.maxMessages === undefined || flags.maxMessages < 0 ? Infinity : flags.maxMessages;
  }

  get isDone(): boolean {
    return this.count >= this.maxCount;
  }

  async print(place: Place, fetched: Fetched): Promise<void> {
    this.#nextOffset = place.offset;
    try {
      for (const batch of batchesIn(place, fetched)) {
        if (this.isDone || this.#nextOffset >= place.endOffset) return;
        this.#formatBatch(place, batch);
        if (this.#output.at >= WRITE_BYTES) await this.#flush(place);
      }
    } finally {
      await this.#flush(place);
    }
  }

  #formatBatch(place: Place, { header, bytes, isHidden }: FetchedBatch): void {
    for (const cursor = isHidden ? undefined : openRecords(bytes, header); cursor?.next(); ) {
      const [offset, start] = [header.baseOffset + cursor.offsetDelta, this.#output.at];
      if (offset < this.#nextOffset) continue;
      if (this.isDone) return;
      if (offset >= place.endOffset) break;
      try {
        this.#format(this.#output, cursor, header, place);
        this.count++;
      } catch (error) {
        this.#output.at = start;
        if (!(error instanceof KlammError) || error.code !== 'KLAMM_BAD_INPUT') throw error;
        const fault = `The record at offset ${offset} of ${nameOf(place)} ${error.message}.`;
        if (!this.#skipsErrors)
          throw new KlammError(error.code, `${fault} Add --skip-message-on-error, or use --json.`);
        remark(`Warning: ${fault}`);
      }
      this.#nextOffset = offset + 1;
    }
    this.#nextOffset = Math.max(this.#nextOffset, Math.min(header.lastOffset + 1, place.endOffset));
  }

  async #flush(place: Place): Promise<void> {
    if (this.#output.at > 0) await write(this.#output.written());
    this.#output.at = 0;
    place.offset = this.#nextOffset;
  }
}

async function follow(consumer: Consumer, printer: Printer, idleLimitMs: number): Promise<void> {
  let idleSinceMs = performance.now();
  const leftMs = (): number => Math.max(0, Math.ceil(idleSinceMs + idleLimitMs - performance.now()));
  while (!printer.isDone) {
    if (await consumer.keepUp()) idleSinceMs = performance.now();
    if (printer.isDone || consumer.isAtEnd) return;
    const [wasLate, responses] = [leftMs() === 0, await consumer.fetch(leftMs())];
    for (const [place, fetched] of responses) await printer.print(place, fetched);
    if (responses.some(([, { records }]) => records?.length)) idleSinceMs = performance.now();
    else if (wasLate) return;
  }
}

export async function consume(flags: ConsumeFlags): Promise<void> {
  exactlyOne(flags, ['topic', 'include']);
  const printer = new Printer(flags);
  const properties = propertiesOf(flags, { 'group.id': flags.group, 'isolation.level': flags.isolationLevel });
  const optionsFor = readConsumerOptions(flags, properties);
  await withCluster(properties, async (cluster) => {
    const options = optionsFor(cluster);
    const consumer = new Consumer(cluster, options);
    // A static member keeps its partitions for its return.
    const leave = async (): Promise<unknown> =>
      properties.text('group.instance.id') ??
      Promise.race([options.group?.member.leave(), cluster.sleep(MAX_FAREWELL_MS)]);
    beforeQuietExit(leave);
    const idleLimitMs = flags.timeoutMs === undefined || flags.timeoutMs < 0 ? Infinity : flags.timeoutMs;
    try {
      await Promise.race([follow(consumer, printer, idleLimitMs), watchInterrupts().arrival]);
    } finally {
      printer.maxCount = printer.count;
      const hasCommitted = await Promise.race([consumer.commit().catch(() => false), cluster.sleep(MAX_FAREWELL_MS)]);
      if (!hasCommitted) remark('Warning: the last commit failed, so the group will read some records again.');
      await leave();
    }
    remark(`Processed a total of ${printer.count} messages`);
  });
}
