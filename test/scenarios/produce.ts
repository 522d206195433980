import { readFileSync } from 'node:fs';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { buildBatch } from '../../src/record/build.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { At, Attribute, CODECS, hasValidChecksum, readHeader } from '../../src/record/header.ts';
import { batchOf, batchOfSize, fetchAllBatches, patched, payloadOf } from '../support/wire-batches.ts';
import type { Scenarios } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

export const produce: Scenarios = {
  async 'serves every version of Produce, with an answer for each partition'(stage) {
    const name = await stage.topic({}, 2);
    const partitionData = [0, 1, 2].map((index) => ({ index, records: batchOf('a=1 b=2') }));
    const topicData = [
      { name, topicId: stage.idOf(name), partitionData },
      { name: NO_TOPIC.name, topicId: NO_TOPIC.id, partitionData: partitionData.slice(0, 1) },
    ];
    for (const version of versionsOf(Produce)) {
      const acks = version % 2 ? 1 : -1;
      stage.note(`v${version}`, await stage.send(Produce, version, { acks, timeoutMs: 30_000, topicData }));
    }
    stage.check('ends', [await stage.endOffset(name, 0), await stage.endOffset(name, 1)], [22, 22]);
    stage.note('no topics', await stage.send(Produce, 9, { acks: 1, topicData: [] }));
  },

  async 'keeps keys, values and headers apart, null from empty'(stage) {
    const topic = await stage.topic();
    const [empty, text] = [Buffer.alloc(0), Buffer.from('é\0x')];
    const headers = [text, empty, null].map((value, index) => ({ name: ['ü', '', 'ü'][index], value }));
    const records = [null, empty, text].flatMap((key) => [null, empty, text].map((value) => ({ key, value })));
    const sent = buildBatch(records.map((record) => ({ ...record, headers, timestamp: 5 })));
    await stage.append(topic, sent);
    const [stored] = await fetchAllBatches(stage, topic);
    stage.check('served as sent', stored.subarray(At.magic).equals(sent.subarray(At.magic)), true);
    stage.note('the file', readFileSync(stage.fileOf(topic, 0)).toString('hex'));
  },

  async 'corrects a wrong max timestamp, with a new checksum'(stage) {
    for (const codec of ['none', 'gzip'] as const) {
      const topic = await stage.topic();
      const sent = batchOf('a=1 b=2 c=3', [10, 30, 20], { codec });
      await stage.append(
        topic,
        patched(sent, (batch) => batch.writeBigInt64BE(-1n, At.maxTimestamp)),
      );
      const [stored] = await fetchAllBatches(stage, topic);
      stage.note(codec, stored);
      const facts = [
        readHeader(stored, 0).maxTimestamp,
        hasValidChecksum(stored),
        payloadOf(stored).equals(payloadOf(sent)),
      ];
      stage.check('max timestamp, valid checksum, same payload', facts, [30, true, true]);
    }
  },

  async "stores a batch under the partition's leader epoch, whatever the producer set"(stage) {
    const topic = await stage.topic();
    for (const leaderEpoch of [-1, 0, 7]) await stage.append(topic, batchOf('a=1', 10, { leaderEpoch }));
    const epochs = (await fetchAllBatches(stage, topic)).map((batch) => readHeader(batch, 0).leaderEpoch);
    stage.check('epochs', epochs, [0, 0, 0]);
  },

  async 'stamps a batch for LogAppendTime in its header alone'(stage) {
    for (const codec of CODECS) {
      const topic = await stage.topic({ 'message.timestamp.type': 'LogAppendTime' });
      const sent = batchOf('a=1 b=2', [10, 20], { codec });
      const response = await stage.produce(topic, sent);
      stage.check(codec, response, { errorCode: 0, logAppendTimeMs: 'recent' });
      const [stored] = await fetchAllBatches(stage, topic);
      stage.note('stored', stored);
      const hasThatTime = readRecords(stored).every(({ timestamp }) => timestamp === response.logAppendTimeMs);
      stage.check('that time, same payload', [hasThatTime, payloadOf(stored).equals(payloadOf(sent))], [true, true]);
      stage.check('lookup', await stage.listOffset(topic, 15), { offset: 0, timestamp: 'recent' });
    }
  },

  async 'clears the LogAppendTime bit on a CreateTime topic, and takes a record with no timestamp'(stage) {
    const topic = await stage.topic();
    stage.note(
      'with the bit',
      await stage.produce(topic, batchOf('a=1 b=2', [10, 20], { attributes: Attribute.logAppendTime })),
    );
    stage.check('no timestamp', await stage.produce(topic, batchOf('c=3', -1)), { errorCode: 0 });
    stage.note('stored', await fetchAllBatches(stage, topic));
  },

  async 'drops a partial second batch silently'(stage) {
    const topic = await stage.topic();
    for (const partBytes of [5, 30, 65]) {
      const records = Buffer.concat([batchOf('a=1'), batchOf('b=2').subarray(0, partBytes)]);
      stage.note(`${partBytes} bytes of it`, await stage.produce(topic, records));
    }
    stage.check('log', await stage.read(topic), '0:a=1 1:a=1 2:a=1');
  },

  async 'rolls on size, on age and on a full index'(stage) {
    const bySize = await stage.topic({ 'internal.segment.bytes': 2048 });
    for (const sizeBytes of [1024, 1024, 1024, 1025, 1023]) await stage.append(bySize, batchOfSize(sizeBytes));
    stage.check('an exact fit stays', stage.segmentsOf(bySize), [0, 2, 3]);

    const byAge = await stage.topic({ 'segment.ms': 100 });
    for (const timestamp of [1000, 1100, 500, 1101, 1201, 1202]) await stage.append(byAge, batchOf('a=1', timestamp));
    stage.check('record time decides', stage.segmentsOf(byAge), [0, 3, 5]);

    for (const stepMs of [0, 1]) {
      const byIndex = await stage.topic({ 'segment.index.bytes': 48, 'index.interval.bytes': 0 });
      for (let index = 0; index < 16; index++) await stage.append(byIndex, batchOf('a=1', 1000 + index * stepMs));
      stage.note(stepMs ? 'full time index' : 'full offset index', stage.segmentsOf(byIndex));
    }
  },
};
