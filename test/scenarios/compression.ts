import { gzipSync } from 'node:zlib';
import { xxh32 } from '@node-rs/xxhash';
import { compressSync as snappyBlock } from 'snappy';
import { readRecords } from '../../src/record/cursor.ts';
import { At, CODECS, type Codec } from '../../src/record/header.ts';
import { batchOf, codecIn, fetchAllBatches, payloadOf, withPayload } from '../support/wire-batches.ts';
import type { Scenarios, Stage } from './harness/stage.ts';

const plain = batchOf('a=1 b=2 c=3', [10, 20, 30]);
const records = payloadOf(plain);
const halves = [records.subarray(0, 11), records.subarray(11)];

const hex = (text: string) => Buffer.from(text, 'hex');
function int32(value: number, order: 'BE' | 'LE' = 'LE') {
  const bytes = Buffer.alloc(4);
  bytes[`writeUInt32${order}`](value);
  return bytes;
}

const XERIAL_HEADER = '82534e41505059000000000100000001';
const xerial = (blocks: Buffer[]) =>
  Buffer.concat([hex(XERIAL_HEADER), ...blocks.flatMap((block) => [int32(block.length, 'BE'), block])]);

/** An LZ4 frame of one stored block. */
function lz4Frame({ hasSize = false, hasChecksum = false, isLinked = false, headerChecksumError = 0 }) {
  const flags = 0x40 | (isLinked ? 0 : 0x20) | (hasSize ? 0x08 : 0) | (hasChecksum ? 0x04 : 0);
  const descriptor = Buffer.concat([Buffer.of(flags, 0x40), ...(hasSize ? [int32(records.length), int32(0)] : [])]);
  const header = [hex('04224d18'), descriptor, Buffer.of((xxh32(descriptor) >>> 8) + headerChecksumError)];
  const end = [int32(0), ...(hasChecksum ? [int32(xxh32(records))] : [])];
  return Buffer.concat([...header, int32(2 ** 31 + records.length), records, ...end]);
}

/** A zstd frame of one raw block, with no content size. */
const zstdFrame = (content: Buffer, windowCode = '58') =>
  Buffer.concat([hex(`28b52ffd00${windowCode}`), int32(1 + 8 * content.length).subarray(0, 3), content]);

async function checkStoredAsSent(stage: Stage, codec: Codec, payloads: Record<string, Buffer>) {
  for (const [framing, payload] of Object.entries(payloads)) {
    const [topic, sent] = [await stage.topic(), withPayload(plain, codec, payload)];
    await stage.append(topic, sent);
    const [stored] = await fetchAllBatches(stage, topic);
    stage.check(`${framing} is stored as sent`, stored.subarray(At.magic).equals(sent.subarray(At.magic)), true);
    stage.check('and can be searched', await stage.listOffset(topic, 21), { offset: 2, timestamp: 30 });
  }
}

async function ownFraming(stage: Stage, codec: Codec, sizeBytes: number) {
  const topic = await stage.topic({ 'compression.type': codec });
  await stage.append(topic, plain);
  return payloadOf((await fetchAllBatches(stage, topic))[0]).toString('hex', 0, sizeBytes);
}

export const compression: Scenarios = {
  async 'stores gzip of one member or several'(stage) {
    const members = Buffer.concat(halves.map((half) => gzipSync(half)));
    await checkStoredAsSent(stage, 'gzip', { 'one member': gzipSync(records), 'two members': members });
  },

  async 'stores snappy raw or in xerial blocks, and writes xerial itself'(stage) {
    const blocks = xerial(halves.map((half) => snappyBlock(half)));
    await checkStoredAsSent(stage, 'snappy', { raw: snappyBlock(records), 'two xerial blocks': blocks });
    stage.check('its own', await ownFraming(stage, 'snappy', 16), XERIAL_HEADER);
  },

  async 'stores LZ4 with a content size or checksum, and refuses linked blocks'(stage) {
    await checkStoredAsSent(stage, 'lz4', {
      'a content size': lz4Frame({ hasSize: true }),
      'a content checksum': lz4Frame({ hasChecksum: true }),
      both: lz4Frame({ hasSize: true, hasChecksum: true }),
    });
    stage.check('its own', await ownFraming(stage, 'lz4', 7), '04224d18604082');
    const topic = await stage.topic();
    for (const fault of [{ isLinked: true }, { headerChecksumError: 1 }]) {
      const response = await stage.produce(topic, withPayload(plain, 'lz4', lz4Frame(fault)));
      stage.check(Object.keys(fault)[0], response, { errorCode: -1 });
    }
  },

  async 'stores zstd with no content size, from Produce v7 on'(stage) {
    const frames = Buffer.concat(halves.map((half) => zstdFrame(half)));
    await checkStoredAsSent(stage, 'zstd', { 'one frame': zstdFrame(records), 'two frames': frames });
    const [topic, batch] = [await stage.topic(), withPayload(plain, 'zstd', zstdFrame(records))];
    stage.check('v6', await stage.produce(topic, batch, { version: 6 }), { errorCode: 76 });
    stage.check('v7', await stage.produce(topic, batch, { version: 7 }), { errorCode: 0 });
  },

  async 'stores gzip with trailing bytes, and zstd with a window of 128 MiB'(stage) {
    const trailed = (tail: string) => Buffer.concat([gzipSync(records), hex(tail)]);
    await checkStoredAsSent(stage, 'gzip', { 'trailing bytes': trailed('010203'), 'half a header': trailed('1f8b08') });
    await checkStoredAsSent(stage, 'zstd', { 'the largest window': zstdFrame(records, '88') });
  },

  async "refuses compression that Java's consumer cannot read"(stage) {
    const topic = await stage.topic();
    const long = batchOf(`a=${Array.from({ length: 2000 }, (_, at) => xxh32(`${at % 1500}`)).join('')}`, 10, {
      codec: 'zstd',
    });
    const laterHeader = xerial([snappyBlock(halves[1])]).fill(0, 8, 12);
    const payloads: [string, Codec, Buffer[], Buffer?][] = [
      ['a window above 128 MiB', 'zstd', [zstdFrame(records, '89')]],
      ['such a window in a second frame', 'zstd', [zstdFrame(halves[0]), zstdFrame(halves[1], '90')]],
      ['a block larger than its window', 'zstd', [Buffer.from(payloadOf(long)).fill(0, 4, 6)], long],
      ['no content checksum', 'lz4', [lz4Frame({ hasChecksum: true }).subarray(0, -4)]],
      ['a part of one', 'lz4', [lz4Frame({ hasChecksum: true }).subarray(0, -1)]],
      ['a later header of version 0', 'snappy', [xerial([snappyBlock(halves[0])]), laterHeader]],
    ];
    for (const [fault, codec, parts, batch = plain] of payloads) {
      const { errorCode } = await stage.produce(topic, withPayload(batch, codec, Buffer.concat(parts)));
      stage.check(fault, errorCode !== 0, true);
      stage.note('with the code', errorCode);
    }
  },

  async 'rebuilds a batch only if the topic names another codec'(stage) {
    const large = Array.from({ length: 3000 }, (_, index) => `key-${index}=${'value-'.repeat(index % 20)}`).join(' ');
    const contentOf = (batch: Buffer) =>
      readRecords(batch)
        .map(({ key, value, timestamp }) => `${key} ${value} ${timestamp}`)
        .join();
    for (const target of CODECS) {
      const levels = { 'compression.gzip.level': 1, 'compression.lz4.level': 1, 'compression.zstd.level': 1 };
      const topic = await stage.topic({ 'compression.type': target === 'none' ? 'uncompressed' : target, ...levels });
      const sent = CODECS.map((codec) => batchOf(large, 10, { codec }));
      for (const batch of [...sent, plain]) await stage.append(topic, batch);
      const stored = await fetchAllBatches(stage, topic);
      stage.note(target, stored);
      stage.check('codecs', [...new Set(stored.map(codecIn))], [target]);
      stage.check(
        'same records',
        sent.every((batch, index) => contentOf(batch) === contentOf(stored[index])),
        true,
      );
      const same = CODECS.indexOf(target);
      stage.check('untouched if it matches', payloadOf(stored[same]).equals(payloadOf(sent[same])), true);
    }
  },
};
