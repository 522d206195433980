import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { BatchError, checkBatch } from '../../src/record/check.ts';
import { checkBatchOnWorker } from '../../src/record/check-job.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { At, Attribute, CODECS, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { edited, NOW, RULES, record, rejectionOf, withPayload } from './support.ts';

const one = buildBatch([record()]);
const check = (batch, rules = {}) => checkBatch(batch, { ...RULES, ...rules }, NOW);
const setLength = (length) => edited(one, (bytes) => bytes.writeInt32BE(length, At.length));

// The codes and messages are those that Kafka 4.3 gave, unless a test says otherwise.
describe('framing', () => {
  it.each([
    ['nothing', Buffer.alloc(0), 87, null],
    ['part of a batch', one.subarray(0, 30), 87, null],
    ['two batches', Buffer.concat([one, one]), 87, null],
    ['zeros after a batch', Buffer.concat([one, Buffer.alloc(12)]), 2, null],
    ['magic 1', edited(one, (bytes) => bytes.writeInt8(1, At.magic)), 87, null],
    ['magic 3', edited(one, (bytes) => bytes.writeInt8(3, At.magic)), 2, 'Invalid magic found in record: 3'],
    ['a negative length', setLength(-1), 2, 'Record size -1 is less than the minimum record overhead (14)'],
    ['less than a header', setLength(48).subarray(0, 60), 2, null],
    ['a base offset', buildBatch([record()], { baseOffset: 5 }), 87, null],
    ['a wrong checksum', Buffer.concat([one.subarray(0, -1), Buffer.of(2)]), 2, null],
    ['no records', edited(one, (bytes) => bytes.writeInt32BE(0, At.recordCount)), 87, null],
    ['a wrong last offset', edited(one, (bytes) => bytes.writeInt32BE(3, At.lastOffsetDelta)), 87, null],
    ['the control bit', buildBatch([record()], { attributes: Attribute.control }), 87, null],
    ['a producer with no sequence', buildBatch([record()], { producerId: 5, producerEpoch: 0 }), 87, null],
    ['codec 5', edited(one, (bytes) => bytes.writeInt16BE(5, At.attributes)), -1, null],
  ])('rejects %s', (_, batch, errorCode, errorMessage) => {
    expect(rejectionOf(batch).responseFor('t-0')).toEqual({ errorCode, errorMessage, recordErrors: [] });
  });

  it('drops a partial second batch', () => {
    expect(check(Buffer.concat([one, one.subarray(0, 40)])).bytes).toEqual(one);
  });

  it('accepts exactly max.message.bytes, and checks the size before the checksum', () => {
    expect(check(one, { maxMessageBytes: one.length }).bytes).toBe(one);
    const damaged = Buffer.concat([one.subarray(0, -1), Buffer.of(2)]);
    expect(rejectionOf(damaged, { maxMessageBytes: one.length - 1 }).errorCode).toBe(10);
  });

  it('rejects by name a producer id or a timestamp beyond 2^53, which Kafka would store', () => {
    const huge = (at) => edited(one, (bytes) => bytes.writeBigInt64BE(2n ** 53n + 1n, at));
    expect(rejectionOf(huge(At.producerId)).responseFor('t-0').errorMessage).toMatch(/producer id is beyond 2\^53/);
    const rejection = rejectionOf(huge(At.baseTimestamp), { timestampAfterMaxMs: Infinity });
    expect([rejection.errorCode, rejection.message]).toEqual([32, expect.stringContaining('beyond 2^53')]);
  });
});

describe.each(['none', 'gzip'] as const)('records under codec %s', (codec) => {
  const batch = (records, fields = {}) => buildBatch(records, { codec, ...fields });
  const pack = codec === 'gzip' ? gzipSync : (plain) => plain;

  it.each([
    ['fewer records than declared', 2, '10000000026b027600'],
    ['more records than declared', 1, '10000000026b027600 10000002026b027600'],
    ['a record cut short', 1, '10000000026b0276'],
    ['a record with bytes to spare', 1, '12000000026b02760000'],
    ['a negative header count', 1, '10000000026b027601'],
    ['a huge header count', 1, '18000000026b0276feffffff0f'],
    ['a header with a null name', 1, '14000000026b0276020101'],
    ['a key that runs past its record', 1, '100000007e6b027600'],
    ['a number that does not end', 1, 'ffffffffffffffffff'],
    ['a wrong offset delta, which Kafka stores if plain', 1, '10000002026b027600'],
  ])('rejects %s', (_, count, hex) => {
    const payload = pack(Buffer.from(hex.replace(' ', ''), 'hex'));
    expect(rejectionOf(withPayload(Array(count).fill(record()), codec, () => payload)).errorCode).toBe(87);
  });

  it('names each keyless record of a compacted topic, and accepts an empty key', () => {
    const keys = [Buffer.from('a'), null, Buffer.alloc(0), null];
    const text = 'Compacted topic cannot accept message without key in topic partition c-0';
    expect(rejectionOf(batch(keys.map((key) => record({ key }))), { compacts: true }).responseFor('c-0')).toEqual({
      errorCode: 87,
      errorMessage: `One or more records have been rejected due to 2 record errors in total, and only showing the first three errors at most: [RecordError(batchIndex=1, message='${text}'), RecordError(batchIndex=3, message='${text}')]`,
      recordErrors: [1, 3].map((batchIndex) => ({ batchIndex, batchIndexErrorMessage: text })),
    });
  });

  it('lets a bad timestamp outrank a missing key in the batch, but not in one record', () => {
    const response = rejectionOf(batch([record({ key: null }), record({ timestamp: 4e12 })]), { compacts: true });
    expect(response.responseFor('c-0').errorMessage).toBe(
      'One or more records have been rejected due to invalid timestamp',
    );
    expect(response.recordErrors[1].batchIndexErrorMessage).toBe(
      'Timestamp 4000000000000 of message with offset 1 is out of range. The timestamp should be within [-9223370236854775807, 1800003600000]',
    );
    expect(rejectionOf(batch([record({ key: null, timestamp: 4e12 })]), { compacts: true }).errorCode).toBe(87);
  });

  it('accepts timestamps on the limits, and -1', () => {
    const stamps = [NOW - 1001, NOW - 1000, -1, NOW + 3_600_000, NOW + 3_600_001];
    const rejection = rejectionOf(batch(stamps.map((timestamp) => record({ timestamp }))), {
      timestampBeforeMaxMs: 1000,
    });
    expect([rejection.errorCode, ...rejection.recordErrors.map((error) => error.batchIndex)]).toEqual([32, 0, 4]);
  });

  it('lists a bounded number of faults, and counts them all', () => {
    const rejection = rejectionOf(batch(Array(5000).fill(record({ key: null }))), { compacts: true });
    expect(rejection.recordErrors).toHaveLength(1000);
    expect(rejection.responseFor('c-0').errorMessage).toContain('5000 record errors');
  });

  it('corrects the max timestamp in place, and clears bits that are not for clients', () => {
    const good = batch([10, 30, 20].map((timestamp) => record({ timestamp })));
    const sent = edited(good, (bytes) => {
      bytes.writeBigInt64BE(-1n, At.maxTimestamp);
      bytes[At.attributes + 1] |= Attribute.deleteHorizon | Attribute.logAppendTime;
    });
    expect(check(sent)).toEqual({ bytes: good, header: readHeader(good, 0) });
    expect(sent).toEqual(good);
  });

  it('stamps the append time, and rejects a client that claims it', () => {
    const rules = { timestampType: 'LogAppendTime' };
    const { bytes } = check(batch([record({ timestamp: 4e12 }), record()]), rules);
    expect(readRecords(bytes).map((found) => found.timestamp)).toEqual([NOW, NOW]);
    expect(hasValidChecksum(bytes)).toBe(true);
    expect(rejectionOf(bytes, rules).errorCode).toBe(32);
  });
});

describe('compression', () => {
  const large = [record({ value: Buffer.alloc(5000, 'x') })];

  it('limits one record of a compressed batch, and none of a plain one', () => {
    const sized = (length, codec) => buildBatch([record({ value: Buffer.alloc(length) })], { codec });
    const rules = { maxDecompressedMessageBytes: 100 };
    expect(() => check(sized(92, 'gzip'), rules)).not.toThrow();
    expect(() => check(sized(200, 'none'), { ...rules, compressionType: 'gzip' })).not.toThrow();
    expect(rejectionOf(sized(93, 'gzip'), rules).errorCode).toBe(87);
  });

  it.each(CODECS)("rebuilds every codec as the topic's %s, keeping the producer's fields", (compressionType) => {
    const fields = { producerId: 7, producerEpoch: 1, baseSequence: 9, attributes: Attribute.transactional };
    for (const codec of CODECS) {
      const { bytes } = check(buildBatch(large, { ...fields, codec }), { compressionType });
      expect(bytes).toEqual(buildBatch(large, { ...fields, codec: compressionType }));
    }
  });

  it.each(CODECS)('keeps a batch that it has rebuilt as %s while it rebuilds the next', (compressionType) => {
    const codec = compressionType === 'lz4' ? 'none' : 'lz4';
    const { bytes } = check(buildBatch(large, { codec }), { compressionType });
    check(buildBatch([record()], { codec }), { compressionType });
    expect(bytes).toEqual(buildBatch(large, { codec: compressionType }));
  });

  it("writes Kafka's bytes when it compresses", () => {
    const payloadOf = (batch, compressionType) => check(batch, { compressionType }).bytes.toString('hex', 61);
    expect(payloadOf(one, 'gzip')).toBe('1f8b08000000000000ff1360606060ca662a630000a37fcfa609000000');
    expect(payloadOf(buildBatch([record(), record({ timestamp: 2000 })]), 'lz4')).toBe(
      '04224d186040821300008010000000026b0276001200d00f02026b02760000000000',
    );
  });

  it('checks the size again after rebuilding', () => {
    const rules = { compressionType: 'none', maxMessageBytes: 300 };
    expect(rejectionOf(buildBatch(large, { codec: 'gzip' }), rules).errorCode).toBe(10);
  });

  it('rejects a small batch that inflates beyond the limit', () => {
    const member = gzipSync(Buffer.alloc(1 << 20));
    const rejection = rejectionOf(withPayload([record()], 'gzip', () => Buffer.concat(Array(129).fill(member))));
    expect([rejection.errorCode, rejection.message]).toEqual([10, expect.stringContaining('inflates')]);
  });

  it.each(CODECS)('leaves a large %s batch untouched for a worker, if it needs compression work', (codec) => {
    const sent = buildBatch(large, { codec });
    const rules = { ...RULES, timestampType: 'LogAppendTime' as const };
    expect(checkBatch(sent, { ...rules, compressionType: 'zstd' }, NOW, 1000)).toBeUndefined();
    expect(sent).toEqual(buildBatch(large, { codec }));
    expect(checkBatch(sent, rules, NOW, codec === 'none' ? 1000 : 6000)?.header.maxTimestamp).toBe(NOW);
  });

  it('gives the same answers on a worker', async () => {
    const { workers } = testMachine();
    const sent = new Uint8Array(buildBatch(large, { codec: 'lz4' }));
    const checked = checkBatchOnWorker(workers, sent, { ...RULES, compressionType: 'gzip' }, NOW);
    expect((await checked).bytes).toEqual(buildBatch(large, { codec: 'gzip' }));
    const keyless = buildBatch([record({ key: null })]);
    const rejection = await checkBatchOnWorker(
      workers,
      new Uint8Array(keyless),
      { ...RULES, compacts: true },
      NOW,
    ).catch((e) => e);
    expect(rejection.responseFor('c-0')).toEqual(rejectionOf(keyless, { compacts: true }).responseFor('c-0'));
  });
});

it('answers any damage with a rejection, or with a batch that reads back', () => {
  const random = seededRandom(1);
  const headers = [{ name: 'h', value: null }];
  const batches = CODECS.map((codec) =>
    buildBatch([record({ headers }), record({ value: Buffer.alloc(90) })], { codec }),
  );
  for (let round = 0; round < 3000; round++) {
    const batch = edited(random.pick(batches), (bytes) =>
      bytes.writeUInt8(random.below(256), random.below(bytes.length)),
    );
    let checked: ReturnType<typeof check>;
    try {
      checked = check(batch);
    } catch (error) {
      expect(error).toBeInstanceOf(BatchError);
      continue;
    }
    expect(readRecords(checked.bytes).map((found) => found.offset)).toEqual([0, 1]);
  }
});
