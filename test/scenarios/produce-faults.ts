import { statSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { encodeRequest } from '../../src/protocol/header.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { At, Attribute, CODECS, HEADER_BYTES } from '../../src/record/header.ts';
import { produceBody } from '../support/broker-requests.ts';
import { batchOf, batchOfSize, fetchAllBatches, patched, payloadOf, withPayload } from '../support/wire-batches.ts';
import { COMPACT, type Scenarios } from './harness/stage.ts';

const MINUTE_MS = 60_000;
const good = batchOf('a=1 b=2');
const withInt32s = (batch: Buffer, fields: Partial<Record<keyof typeof At, number>>) =>
  patched(batch, (copy) => {
    for (const [name, value] of Object.entries(fields)) copy.writeInt32BE(value, At[name as keyof typeof At]);
  });
const withByte = (at: number, value: number) => patched(good, (copy) => copy.writeUInt8(value, at));
const flipped = (at: number) => Buffer.from(good.map((byte, index) => (index === at ? byte ^ 1 : byte)));
const indexes = (...all: number[]) => all.map((batchIndex) => ({ batchIndex }));

const FAULTS: [what: string, records: Buffer, errorCode: number][] = [
  [
    'transactional, without a transactional id',
    batchOf('a=1', 1, { attributes: Attribute.transactional, producerId: 1, producerEpoch: 0, baseSequence: 0 }),
    53,
  ],
  ['no bytes', Buffer.alloc(0), 87],
  ['half a header', good.subarray(0, 30), 87],
  ['a batch cut short', good.subarray(0, -1), 87],
  ['two batches', Buffer.concat([good, good]), 87],
  ['magic 1', withByte(At.magic, 1), 87],
  ['magic 3', withByte(At.magic, 3), 2],
  ['base offset 5', batchOf('a=1', 1, { baseOffset: 5 }), 87],
  ['a changed checksum', flipped(At.crc), 2],
  ['a changed value', flipped(good.length - 2), 2],
  ['no records', withInt32s(good.subarray(0, HEADER_BYTES), { recordCount: 0, lastOffsetDelta: -1 }), 87],
  ['a negative count', withInt32s(good, { recordCount: -1 }), 87],
  ['a count that is not the last delta plus one', withInt32s(good, { lastOffsetDelta: 5 }), 87],
  ['fewer records than counted', withInt32s(good, { recordCount: 3, lastOffsetDelta: 2 }), 87],
  ['more records than counted', withInt32s(good, { recordCount: 1, lastOffsetDelta: 0 }), 87],
  ['a key longer than its record', withByte(HEADER_BYTES + 4, 100), 87],
  ['the control bit', batchOf('a=1', 1, { attributes: Attribute.control }), 87],
  ['a producer id with sequence -1', batchOf('a=1', 1, { producerId: 1, producerEpoch: 0 }), 87],
  ...CODECS.slice(1).map((codec): [string, Buffer, number] => [
    `a payload that is not ${codec}`,
    withPayload(good, codec, Buffer.from('this was never compressed')),
    -1,
  ]),
  ['codec 5', withByte(At.attributes + 1, 5), -1],
];

export const produceFaults: Scenarios = {
  async "refuses a faulty batch with Kafka's error code, and leaves the log untouched"(stage) {
    const topic = await stage.topic();
    for (const [what, records, errorCode] of FAULTS)
      stage.check(what, await stage.produce(topic, records), { errorCode });
    stage.check('acks 2', await stage.produce(topic, good, { acks: 2 }), { errorCode: 21 });
    stage.check('bytes in the log', statSync(stage.fileOf(topic, 0)).size, 0);
    stage.check('then a good one', await stage.produce(topic, good), { errorCode: 0, baseOffset: 0 });
  },

  async 'refuses the faulty partition of a request, and stores the others'(stage) {
    const name = await stage.topic({}, 3);
    const partitionData = [good, flipped(At.crc), good].map((records, index) => ({ index, records }));
    stage.note('answer', await stage.send(Produce, 9, { acks: -1, topicData: [{ name, partitionData }] }));
    stage.check('ends', await Promise.all([0, 1, 2].map((index) => stage.endOffset(name, index))), [2, 0, 2]);
  },

  async 'limits the size of a batch, and of one record inside a compressed batch'(stage) {
    const limited = await stage.topic({ 'max.message.bytes': 1000 });
    stage.check('at the limit', await stage.produce(limited, batchOfSize(1000)), { errorCode: 0 });
    stage.check('above it', await stage.produce(limited, batchOfSize(1001)), { errorCode: 10 });

    const zipped = (shorthand: string) => batchOf(shorthand, 1, { codec: 'gzip' });
    const inflating = await stage.topic({ 'max.message.bytes': 1000, 'compression.type': 'uncompressed' });
    stage.check('above it once rebuilt', await stage.produce(inflating, zipped(`a=${'x'.repeat(2000)}`)), {
      errorCode: 10,
    });

    const perRecord = await stage.topic({ 'max.decompressed.message.bytes': 1000 });
    const small = `a=${'x'.repeat(600)}`;
    stage.check('many small records', await stage.produce(perRecord, zipped(`${small} ${small} ${small}`)), {
      errorCode: 0,
    });
    stage.check('one large record', await stage.produce(perRecord, zipped(`a=${'x'.repeat(1100)}`)), { errorCode: 87 });
    stage.check('the same, plain', await stage.produce(perRecord, batchOfSize(1200)), { errorCode: 0 });

    const narrow = await stage.topic({ 'internal.segment.bytes': 1000 });
    stage.check('above the segment size', await stage.produce(narrow, batchOfSize(1001)), { errorCode: 18 });
  },

  async 'names the records without a key on a compacted topic, and takes an empty key'(stage) {
    const topic = await stage.topic(COMPACT);
    for (const codec of ['none', 'lz4'] as const) {
      const response = await stage.produce(topic, batchOf('a=1 ~=2 =3 ~=4', 1, { codec }));
      stage.check(codec, response, { errorCode: 87, recordErrors: indexes(1, 3) });
    }
    stage.check('an empty key alone', await stage.produce(topic, batchOf('=3')), { errorCode: 0, baseOffset: 0 });
  },

  async 'names the records whose timestamps are out of bounds'(stage) {
    const [topic, nowMs] = [await stage.topic(), Date.now()];
    const withSecondAt = (timestamp: number) => stage.produce(topic, batchOf('a=1 b=2', [nowMs, timestamp]));
    const rejected = { errorCode: 32, recordErrors: indexes(1) };
    stage.check('in microseconds', await withSecondAt(nowMs * 1000), rejected);
    stage.check('70 minutes ahead', await withSecondAt(nowMs + 70 * MINUTE_MS), rejected);
    stage.check('50 minutes ahead', await withSecondAt(nowMs + 50 * MINUTE_MS), { errorCode: 0, baseOffset: 0 });
    await stage.configure(topic, { 'message.timestamp.before.max.ms': 60 * MINUTE_MS });
    stage.check('70 minutes ago', await withSecondAt(nowMs - 70 * MINUTE_MS), rejected);
    stage.check('no timestamp', await stage.produce(topic, batchOf('a=1', -1)), { errorCode: 0 });

    const compacted = await stage.topic(COMPACT);
    const both = batchOf('~=1 b=2', [nowMs, nowMs * 1000]);
    stage.check('outranks a null key', await stage.produce(compacted, both), { errorCode: 32 });

    const stamping = await stage.topic({ 'message.timestamp.type': 'LogAppendTime' });
    const stamped = batchOf('a=1', nowMs, { attributes: Attribute.logAppendTime });
    stage.check('already stamped', await stage.produce(stamping, stamped), { errorCode: 32 });
    stage.check('ignored under LogAppendTime', await stage.produce(stamping, batchOf('a=1', nowMs * 1000)), {
      errorCode: 0,
    });
  },

  async 'caps min.insync.replicas at the number of replicas'(stage) {
    const topic = await stage.topic({ 'min.insync.replicas': 2 });
    for (const acks of [-1, 1])
      stage.check(`acks ${acks}`, await stage.produce(topic, good, { acks }), { errorCode: 0 });
  },

  async "does not copy Kafka's accidents"(stage) {
    const topic = await stage.topic();
    const misnumbered = withByte(HEADER_BYTES + 3, 14);
    stage.differs('wrong offset deltas', (await stage.produce(topic, misnumbered)).errorCode, {
      because: 'Kafka stores records whose offsets are out of order',
      kafka: 0,
      klamm: 87,
    });
    const zipped = withPayload(misnumbered, 'gzip', gzipSync(payloadOf(misnumbered)));
    stage.differs('the same, compressed', (await stage.produce(topic, zipped)).errorCode, {
      because: 'Kafka reports an error of its own',
      kafka: -1,
      klamm: 87,
    });

    const other = await stage.topic();
    await stage.produce(other, batchOf('a', 1, { attributes: Attribute.deleteHorizon }));
    const hasHorizon = (batch: Buffer) => (batch.readInt16BE(At.attributes) & Attribute.deleteHorizon) !== 0;
    stage.differs("a client's delete horizon is stored", (await fetchAllBatches(stage, other)).some(hasHorizon), {
      because: 'a tombstone could then go before any consumer has seen it',
      kafka: true,
      klamm: false,
    });

    const frame = encodeRequest(Produce, 9, produceBody(topic, null), 1);
    const outcome = await Promise.race([stage.outcomeOf(frame), stage.letBackgroundRun().then(() => 'silence')]);
    stage.differs('null records', outcome, { because: 'Kafka never answers', kafka: 'silence', klamm: 'answered' });
  },
};
