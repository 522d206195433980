// The layouts are in `log/producer-snapshot.ts` and `log/txn-index.ts`. Their readers reject what a dump must show.

import { crcOnward } from '../../platform/crc32c.ts';
import { KlammError } from '../../platform/errors.ts';
import type { FileWindow } from '../../storage/scan/file-window.ts';
import { entry, type Item, labelled } from './items.ts';
import { longAt, optionalLong, sequenceAfter } from './java.ts';

const ABORTED_BYTES = 34;
const SNAPSHOT_HEAD_BYTES = 10;
const PRODUCER_BYTES = 46;

export function* dumpTransactionIndex(file: FileWindow): Generator<Item> {
  for (let at = 0; at + ABORTED_BYTES <= file.sizeBytes; at += ABORTED_BYTES) {
    const bytes = file.view(at, ABORTED_BYTES);
    const version = bytes.readInt16BE(0);
    if (version !== 0) {
      const advice = '`klamm verify --repair` on its directory rebuilds it.';
      throw new KlammError('KLAMM_BAD_INDEX', `${file.path}, byte ${at}: an entry has version ${version}. ${advice}`);
    }
    yield entry('aborted-transaction', {
      version,
      producerId: longAt(bytes, 2),
      firstOffset: longAt(bytes, 10),
      lastOffset: longAt(bytes, 18),
      lastStableOffset: longAt(bytes, 26),
    });
  }
}

function isWholeSnapshot(file: FileWindow): boolean {
  const head = Buffer.from(file.view(0, SNAPSHOT_HEAD_BYTES));
  if (head.length < SNAPSHOT_HEAD_BYTES || head.readInt16BE(0) !== 1) return false;
  let crc = 0;
  for (const chunk of file.chunks(6, file.sizeBytes)) crc = crcOnward('crc32c', crc, chunk);
  return crc === head.readUInt32BE(2) && file.sizeBytes === SNAPSHOT_HEAD_BYTES + head.readInt32BE(6) * PRODUCER_BYTES;
}

export function* dumpProducerSnapshot(file: FileWindow): Generator<Item> {
  if (!isWholeSnapshot(file)) {
    return yield { type: 'warning', text: `${file.path} is damaged: its version, length or checksum is wrong.` };
  }
  for (let at = SNAPSHOT_HEAD_BYTES; at < file.sizeBytes; at += PRODUCER_BYTES) {
    const bytes = file.view(at, PRODUCER_BYTES);
    const [lastSequence, offsetDelta] = [bytes.readInt32BE(10), bytes.readInt32BE(22)];
    const [lastOffset, timestamp, firstOffset] = [longAt(bytes, 14), longAt(bytes, 26), longAt(bytes, 38)];
    const firstSequence = sequenceAfter(lastSequence, -offsetDelta);
    const fields = {
      producerId: longAt(bytes, 0),
      producerEpoch: bytes.readInt16BE(8),
      coordinatorEpoch: bytes.readInt32BE(34),
      currentTxnFirstOffset: firstOffset >= 0 ? firstOffset : null,
      lastTimestamp: timestamp,
      ...(lastOffset >= 0 && { firstSequence, lastSequence, lastOffset, offsetDelta, timestamp }),
    };
    const text = labelled({ ...fields, currentTxnFirstOffset: optionalLong(fields.currentTxnFirstOffset) });
    yield { type: 'line', text, json: { type: 'producer', ...fields } };
  }
}
