// Each parser, with sound inputs to start from. A parser rejects by a typed error, or by giving undefined.
import { crc32 } from '@node-rs/crc32';
import { loadConfigs } from '../../src/config/load.ts';
import { parseProperties } from '../../src/config/properties.ts';
import { parseDuration, parseSize, parseTime } from '../../src/config/units.ts';
import { readGroupRecord } from '../../src/coordinator/group/records.ts';
import { decodeKey, decodeValue } from '../../src/coordinator/transaction/transaction.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { decodeRecord } from '../../src/metadata/records.ts';
import { crc32c } from '../../src/platform/crc32c.ts';
import { decode } from '../../src/protocol/codec.ts';
import * as groupLayouts from '../../src/protocol/group-records.ts';
import { decodeResponse, readRequestHeader } from '../../src/protocol/header.ts';
import { METADATA_RECORDS } from '../../src/protocol/metadata-records.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { TransactionLogKey, TransactionLogValue } from '../../src/protocol/transaction-records.ts';
import { BatchCursor } from '../../src/record/batch-cursor.ts';
import { buildBatch } from '../../src/record/build.ts';
import { checkBatch } from '../../src/record/check.ts';
import { compress, decompress, MAX_INFLATED_BYTES } from '../../src/record/compression/codecs.ts';
import { DEFAULT_LEVELS } from '../../src/record/compression/format.ts';
import { wasmZstd } from '../../src/record/compression/zstd-libraries.ts';
import { buildMarker, readMarker } from '../../src/record/control.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { At, CODECS, isLegacy, PREFIX_BYTES, writeChecksum } from '../../src/record/header.ts';
import { Sink } from '../../src/record/sink.ts';
import { exactHeader, upgradeBatch } from '../../src/record/upgrade.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { parseEpochs } from '../../src/storage/format/epochs.ts';
import { decodeAborted, encodeAborted } from '../../src/storage/format/index-format.ts';
import { decodeSnapshot, encodeSnapshot } from '../../src/storage/format/producer-snapshot.ts';
import { parseOffsets } from '../../src/storage/manager/checkpoint.ts';
import { INTERNAL_DECODERS } from '../../src/tools/dump/internal-decoders.ts';
import { NOW, RULES, record } from '../record/support.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import type { SeededRandom } from '../support/random.ts';
import { afterInt16, randomMessage, versionsOf } from '../support/random-messages.ts';
import { payloadOf, withPayload } from '../support/wire-batches.ts';

export interface Trial {
  sample: Buffer;
  parse(input: Buffer): unknown;
}

export const APIS = [...API_TABLE.values()].map(({ api }) => api);
export const versionFor = (random: SeededRandom, { minVersion, maxVersion }) =>
  minVersion + random.below(maxVersion - minVersion + 1);

const text = (sample: string, parse: Trial['parse']): Trial => ({ sample: Buffer.from(sample), parse });
const headers = [
  { name: 'h', value: Buffer.from('1') },
  { name: '', value: null },
];
const RECORDS = [
  record({ headers }),
  record({ key: null, value: Buffer.alloc(70, 'ab') }),
  record({ value: null, timestamp: 5 }),
];

/** Repairs a batch's length and checksum, so that the change reaches what lies behind them. */
export function sealed(batch: Buffer): Buffer {
  if (batch.length <= At.attributes) return batch;
  batch.writeInt32BE(batch.length - PREFIX_BYTES, At.length);
  if (isLegacy(batch[At.magic])) batch.writeUInt32BE(crc32(batch.subarray(At.magic)), PREFIX_BYTES);
  else writeChecksum(batch);
  return batch;
}

export function sealedSnapshot(bytes: Buffer): Buffer {
  if (bytes.length >= 6) bytes.writeInt32BE(crc32c(bytes, 6, bytes.length), 2);
  return bytes;
}

function readStored(input: Buffer): unknown {
  const file = sealed(input);
  const cursor = new BatchCursor({ read: (target, at) => file.copy(target, 0, at) }, 0, file.length, Buffer.alloc(64));
  const header = cursor.next();
  if (!header) return undefined;
  const batch = cursor.bytes();
  return [
    readRecords(batch),
    readMarker(batch),
    exactHeader(batch, header),
    isLegacy(header.magic) && upgradeBatch(batch, header),
  ];
}

function packed(codec, plain: Buffer): Buffer {
  const sink = new Sink(Buffer.alloc(0));
  compress(codec, plain, sink, DEFAULT_LEVELS);
  return sink.written();
}

const wasm = wasmZstd();
const PROPERTIES = String.raw`# a comment
listeners=PLAINTEXT://localhost:9092,CONTROLLER://[::1]:9093
controller.listener.names : CONTROLLER
log.dirs=C:\data\one, \
  /var/\u00e9t\u00e9
log.retention.hours 24
log.cleanup.policy=compact,delete
log.cleaner.min.cleanable.ratio=0.25
`;

export const TARGETS: Record<string, (random: SeededRandom) => Trial> = {
  requests(random) {
    const api = random.pick(APIS);
    const version = versionFor(random, api);
    const header = Buffer.from([0, 0, 0, 1, 0, 1, 99, ...(version >= api.request.flexibleFrom ? [0] : [])]);
    const parse = (input: Buffer) => {
      const reader = new Reader(input);
      return [readRequestHeader(reader, api, version), decode(api.request, version, reader)];
    };
    return { sample: Buffer.concat([header, randomMessage(random, api.request, version)]), parse };
  },
  responses(random) {
    const api = random.pick(APIS);
    const version = versionFor(random, api);
    const header = Buffer.alloc(version >= api.response.flexibleFrom && api.name !== 'ApiVersions' ? 5 : 4);
    return {
      sample: Buffer.concat([header, randomMessage(random, api.response, version)]),
      parse: (input) => decodeResponse(api, version, input),
    };
  },
  'batches from a producer'(random) {
    const rules = {
      ...RULES,
      compacts: random.chance(0.1),
      compressionType: random.pick(['producer', ...CODECS] as const),
    };
    const parse = (input: Buffer) => {
      const { bytes } = checkBatch(sealed(input), rules, NOW);
      // What is let in must be readable ever after, so here no error is a typed one.
      try {
        return readRecords(bytes);
      } catch (cause) {
        throw new Error(`an accepted batch cannot be read: ${cause.message}`);
      }
    };
    return { sample: buildBatch(RECORDS, { codec: random.pick(['none', ...CODECS]) }), parse };
  },
  'records inside a compressed batch'(random) {
    const [plain, codec] = [buildBatch(RECORDS), random.pick(CODECS)];
    return {
      sample: payloadOf(plain),
      parse: (input) => checkBatch(withPayload(plain, codec, packed(codec, input)), RULES, NOW),
    };
  },
  'stored batches and markers'(random) {
    const marker = buildMarker({ producerId: 1, producerEpoch: 1, timestamp: 1, commits: true, coordinatorEpoch: 1 });
    return {
      sample: random.chance(0.4) ? marker : buildBatch(RECORDS, { codec: random.pick(CODECS) }),
      parse: readStored,
    };
  },
  'messages in formats v0 and v1'(random) {
    const [magic, codec] = [random.below(2), random.pick(['none', 'gzip', 'snappy', 'lz4'])];
    const records = [5, 6, 9].map((offset) => ({
      offset,
      key: 'k',
      value: offset === 6 ? null : 'v',
      timestamp: 1000,
    }));
    if (codec === 'none') return { sample: legacyMessage(magic, records[0]), parse: readStored };
    if (random.chance(0.5)) return { sample: legacyWrapper(magic, codec, records), parse: readStored };
    const outer = { offset: 9, timestamp: 1000, attributes: CODECS.indexOf(codec) };
    const sample = Buffer.concat(records.map((each) => legacyMessage(magic, each)));
    return { sample, parse: (input) => readStored(legacyMessage(magic, { ...outer, value: packed(codec, input) })) };
  },
  ...Object.fromEntries(
    (['gzip', 'snappy', 'lz4', 'zstd'] as const).map((codec) => [
      `the framing of ${codec}`,
      (random: SeededRandom): Trial => {
        const once = packed(codec, Buffer.alloc(random.pick([1, 100, 100, 70_000]), random.bytes(20)));
        const sample = random.pick([
          once,
          once,
          codec === 'snappy' && once.length < 200 ? once.subarray(20) : Buffer.concat([once, once]),
        ]);
        return { sample, parse: (input) => decompress(codec, input, random.pick([1 << 20, MAX_INFLATED_BYTES])) };
      },
    ]),
  ),
  'the framing of zstd, without a system library'(random) {
    const parse = (input: Buffer) => {
      try {
        return wasm.decompress(input, new Sink(Buffer.alloc(1024)), 1 << 20);
      } catch (error) {
        // A format's own rejections are plain errors, which `decompress` gives their type.
        if (error.constructor !== Error) throw error;
      }
    };
    return { sample: packed('zstd', Buffer.alloc(random.pick([100, 5000]), random.bytes(20))), parse };
  },
  'producer snapshots'() {
    const batches = [{ lastSequence: 4, lastOffset: 9, offsetDelta: 2, timestamp: 1000 }];
    const producer = { id: 7, epoch: 1, batches, lastTimestamp: 1000, coordinatorEpoch: 0, transactionFirstOffset: 7 };
    return { sample: encodeSnapshot([producer, producer]), parse: (input) => decodeSnapshot(sealedSnapshot(input)) };
  },
  'indexes of aborted transactions'() {
    const entry = { producerId: 1, firstOffset: 2, markerOffset: 3, lastStableOffset: 4 };
    return { sample: encodeAborted([entry, entry]), parse: (input) => decodeAborted(input)[1] };
  },
  checkpoints: () => text('0\n2\norders 0 15\r\n__consumer_offsets 49 7000\n', parseOffsets),
  'epoch files': () => text('0\n3\n0 0\n2 150\n11 4000\n', parseEpochs),
  'properties files': () => text(PROPERTIES, parseProperties),
  settings: () =>
    text(PROPERTIES.replace(/log.dirs.*\n.*\n/, ''), (bytes) =>
      loadConfigs({ file: { path: 'f', bytes }, overrides: [], env: {} }),
    ),
  'durations, sizes and times'(random) {
    const [sample, parse] = random.pick([
      ['1h30m', parseDuration],
      ['1.5 MiB', parseSize],
      ['2026-01-31T09:30:00Z', parseTime],
      ['2h ago', parseTime],
    ] as const);
    return text(sample, (input) => parse(input.toString(), NOW));
  },
  'metadata records'(random) {
    const layout = random.pick(Object.values(METADATA_RECORDS));
    const version = random.pick(versionsOf(layout));
    const topicId = 'q83vEjRWeJCrze8SNFZ4kA';
    const parse = (input: Buffer) => {
      INTERNAL_DECODERS.clusterMetadataDecoder(null, input, 0);
      INTERNAL_DECODERS.remoteLogMetadataDecoder(null, input, 0);
      const image = new MetadataImage();
      image.apply({ type: 'Topic', name: 't', topicId });
      image.apply(decodeRecord(input));
      return image.missingPartition() ? undefined : [...image.records()];
    };
    return {
      sample: Buffer.concat([
        Buffer.from([1, layout.key, version]),
        randomMessage(random, layout, version, { topicId }),
      ]),
      parse,
    };
  },
  'group records'(random) {
    const keyLayout = random.pick(Object.values(groupLayouts).filter(({ name }) => /^(?!Legacy).*Key$/.test(name)));
    const layout = Object.values(groupLayouts).find(({ name }) => name === keyLayout.name.replace(/Key$/, 'Value'));
    const version = random.pick(versionsOf(layout));
    const key = afterInt16(keyLayout.key, randomMessage(random, keyLayout, 0));
    const value = afterInt16(version, randomMessage(random, layout, version));
    const read = (...pair: [Buffer, Buffer]) =>
      INTERNAL_DECODERS.offsetsDecoder(...pair, 0) && readGroupRecord(...pair);
    return random.chance(0.3)
      ? { sample: key, parse: (input) => read(input, value) }
      : { sample: value, parse: (input) => read(key, input) };
  },
  'transaction records'(random) {
    if (random.chance(0.3))
      return { sample: afterInt16(0, randomMessage(random, TransactionLogKey, 0)), parse: decodeKey };
    const version = random.below(2);
    const given = { transactionStatus: random.below(6) };
    return {
      sample: afterInt16(version, randomMessage(random, TransactionLogValue, version, given)),
      parse: decodeValue,
    };
  },
};
