import * as layouts from '../../protocol/control-records.ts';
import type { Layout } from '../../protocol/layout.ts';
import type { Shown } from './items.ts';
import { jsonText } from './json.ts';
import { ExactReader, readMessage } from './message.ts';

const MARKERS = ['ABORT', 'COMMIT'];
/** By type. Kafka puts a colon after the first label alone. */
const MESSAGES: Readonly<Record<number, readonly [label: string, layout: Layout]>> = {
  2: ['LeaderChange:', layouts.LeaderChangeMessage],
  3: ['SnapshotHeader', layouts.SnapshotHeaderRecord],
  4: ['SnapshotFooter', layouts.SnapshotFooterRecord],
  5: ['KRaftVersion', layouts.KRaftVersionRecord],
  6: ['KRaftVoters', layouts.VotersRecord],
};

export function showControl(key: Buffer | null, value: Buffer | null): Shown {
  const keyReader = new ExactReader(key ?? Buffer.alloc(0));
  keyReader.skip(2);
  const type = keyReader.int16();
  const reader = new ExactReader(value ?? Buffer.alloc(0));
  const [marker, message] = [MARKERS[type], MESSAGES[type]];
  if (marker) {
    reader.skip(2);
    const coordinatorEpoch = reader.int32();
    const text = `endTxnMarker: ${marker} coordinatorEpoch: ${coordinatorEpoch}`;
    return { text, json: { type: marker, coordinatorEpoch } };
  }
  if (!message) return { text: `controlType: UNKNOWN(${type})`, json: { type: 'UNKNOWN', id: type } };
  const [label, layout] = message;
  const data = readMessage(layout, 0, reader);
  return { text: `${label} ${jsonText(data)}`, json: { type: label.replace(':', ''), data } };
}
