// Segments with what no short run of Kafka writes: every internal record in every version, and values at the edges.
import { mkdirSync, writeFileSync } from 'node:fs';
import * as groups from '../../src/protocol/group-records.ts';
import type { RecordLayout } from '../../src/protocol/layout.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../../src/protocol/member-records.ts';
import { METADATA_RECORDS } from '../../src/protocol/metadata-records.ts';
import * as otherGroups from '../../src/protocol/other-group-records.ts';
import * as remote from '../../src/protocol/remote-log-records.ts';
import * as shareState from '../../src/protocol/share-state-records.ts';
import * as transactions from '../../src/protocol/transaction-records.ts';
import { buildBatch } from '../../src/record/build.ts';
import { At, Attribute } from '../../src/record/header.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { seededRandom } from '../support/random.ts';
import { afterInt16, randomMessage, versionsOf } from '../support/random-messages.ts';
import { batchOf, patched } from '../support/wire-batches.ts';

type Sample = { key?: Buffer | null; value?: Buffer | null };

const random = seededRandom(1);
const several = <T>(make: () => T, length = 12) => Array.from({ length }, make);

function coordinatorRecords(modules: Record<string, RecordLayout>): Sample[] {
  const keys = Object.values(modules).filter(({ name }) => name.endsWith('Key'));
  const known = keys.flatMap((keyLayout) => {
    const layout = modules[keyLayout.name.replace(/Key$/, 'Value')];
    const key = () => afterInt16(keyLayout.key, randomMessage(random, keyLayout, 0));
    const value = (version: number) => afterInt16(version, randomMessage(random, layout, version));
    return [{ key: key() }, ...versionsOf(layout).flatMap((at) => several(() => ({ key: key(), value: value(at) })))];
  });
  return [...known, { key: Buffer.from([0, 99]) }];
}

/** Versions beyond the newest, and below the oldest, are what some clients send. */
function consumerGroups(): Sample[] {
  return [-1, 0, 1, 2, 3, 4].map((version) => {
    const pack = (layout: RecordLayout) =>
      afterInt16(version, randomMessage(random, layout, Math.max(0, Math.min(version, 3))));
    const members = several(
      () => ({ subscription: pack(ConsumerProtocolSubscription), assignment: pack(ConsumerProtocolAssignment) }),
      4,
    );
    const value = randomMessage(random, groups.GroupMetadataValue, 3, { protocolType: 'consumer', members });
    return { key: afterInt16(2, randomMessage(random, groups.GroupMetadataKey, 0)), value: afterInt16(3, value) };
  });
}

function framedRecords(layouts: Record<string, RecordLayout>, given = () => ({})): Sample[] {
  return Object.values(layouts).flatMap((layout) =>
    versionsOf(layout).flatMap((version) => {
      const frame = Buffer.from([1, layout.key, version]);
      return several(() => ({ value: Buffer.concat([frame, randomMessage(random, layout, version, given())]) }));
    }),
  );
}

const soundRemoteFields = () => ({
  startOffset: 5,
  endOffset: 2 ** 40,
  segmentLeaderEpochs: [10, 2].map((leaderEpoch) => ({ leaderEpoch, offset: random.below(99) })),
  remoteLogSegmentState: random.below(4),
  remotePartitionDeleteState: random.below(3),
});

const batchFrom = (records: Sample[], fields = {}) =>
  buildBatch(
    records.map((each) => ({ ...each, timestamp: 1000 })),
    fields,
  );

function oddBatches(): Buffer {
  const nearText = [0x41, 0x80, 0x9f, 0xa0, 0xbf, 0xc0, 0xc3, 0xe0, 0xe2, 0xed, 0xef, 0xf0, 0xf4, 0xf5];
  const bytes = () => Buffer.from(several(() => random.pick(nearText), random.below(8)));
  const wrongChecksum = batchOf('a=1 b=2', 1000, { baseOffset: 3000 });
  wrongChecksum[wrongChecksum.length - 2] ^= 1;
  const farTime = Buffer.from('1c00fdffffffffffffff7f00010100', 'hex');
  return Buffer.concat([
    batchFrom(several(() => ({ key: bytes(), value: random.chance(0.5) ? bytes() : random.bytes(20) }), 2000)),
    wrongChecksum,
    batchOf('a b=\u001b[2J\n c', [5, -1, 2 ** 50], { baseOffset: 3002, producerId: 1, baseSequence: 2 ** 31 - 2 }),
    batchFrom([{ key: Buffer.from([0, 0, 0, 42]) }], { baseOffset: 3005, attributes: Attribute.control }),
    patched(Buffer.concat([batchOf('a').subarray(0, 61), farTime]), (batch) => {
      for (const at of [At.baseOffset, At.producerId, At.baseTimestamp, At.maxTimestamp])
        batch.writeBigInt64BE(2n ** 60n + 1n, at);
    }),
    batchOf('torn=1').subarray(0, 40),
  ]);
}

/** Gives the arguments that dump each of them. */
export function writeSamples(dir: string): string[][] {
  const numbers = batchFrom(several(() => ({ key: random.bytes(4 + random.below(2)), value: random.bytes(8) })));
  const decoders = (key: string, value: string) =>
    `--key-decoder-class org.apache.kafka.tools.api.${key} --value-decoder-class org.apache.kafka.tools.api.${value}`;
  const samples: [flags: string, segment: Buffer][] = [
    ['--offsets-decoder', batchFrom([...coordinatorRecords({ ...groups, ...otherGroups }), ...consumerGroups()])],
    ['--transaction-log-decoder', batchFrom(coordinatorRecords(transactions))],
    ['--share-group-state-decoder', batchFrom(coordinatorRecords(shareState))],
    ['--cluster-metadata-decoder', batchFrom(framedRecords(METADATA_RECORDS))],
    ['--remote-log-metadata-decoder', batchFrom(framedRecords(remote, soundRemoteFields))],
    ['--print-data-log', oddBatches()],
    [decoders('IntegerDecoder', 'LongDecoder'), numbers],
  ];
  return samples.map(([flags, segment], index) => {
    mkdirSync(`${dir}/${index}`);
    const path = pathOf(`${dir}/${index}`, 0, '.log');
    writeFileSync(path, segment);
    return ['--files', path, ...flags.split(' ')];
  });
}
