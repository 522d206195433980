import { codeOf, messageOf } from '../../platform/errors.ts';
import { decode } from '../../protocol/codec.ts';
import { LeaderChangeMessage, VotersRecord } from '../../protocol/control-records.ts';
import { Reader } from '../../protocol/reader.ts';
import { Attribute, type Batch } from '../../record/header.ts';
import { readRecords } from '../../record/records.ts';
import { MetadataImage } from '../image.ts';
import { decodeRecord, type MetadataRecord } from '../records.ts';
import { type ControlRecord, ControlType } from './batches.ts';
import { KRAFT_VERSION } from './features.ts';
import { damaged, newerFormat } from './metadata-dir.ts';

/** Folds batches into an image, and notes what only a local log has: its quorum and Kafka's registrations. */
export class Replay {
  readonly image = new MetadataImage();
  /** The latest KRaftVersion and Voters records, which every snapshot must repeat. */
  readonly quorum = new Map<number, ControlRecord>();
  readonly brokerIds = new Set<number>();
  readonly controllerIds = new Set<number>();
  voterIds: number[] | undefined;
  lastControlType: number | undefined;
  #transaction: MetadataRecord[] | undefined;
  #hasAborted = false;

  /** Kafka brings such a transaction's topics to life if any record follows it. */
  get hasFailedTransaction(): boolean {
    return this.#hasAborted || this.#transaction !== undefined;
  }

  add({ header, bytes }: Batch, path: string): void {
    try {
      for (const { key, value } of readRecords(bytes)) {
        // A copy, or the image would keep the whole file in memory.
        const message = Buffer.from(value ?? []);
        this.lastControlType = header.attributes & Attribute.control ? key?.readInt16BE(2) : undefined;
        if (this.lastControlType === undefined) this.#addData(decodeRecord(message));
        else this.#addControl({ type: this.lastControlType, value: message }, path);
      }
    } catch (error) {
      if (codeOf(error) === 'KLAMM_METADATA_UNSUPPORTED') throw error;
      throw damaged(path, `the batch at offset ${header.baseOffset} cannot be used (${messageOf(error)})`);
    }
  }

  #addControl(control: ControlRecord, path: string): void {
    const { type, value } = control;
    if (type > ControlType.voters) throw newerFormat(path, `a control record of type ${type}`);
    const kraftVersion = type === ControlType.kraftVersion ? value.readInt16BE(2) : 0;
    if (kraftVersion > KRAFT_VERSION) throw newerFormat(path, `kraft.version ${kraftVersion}`);
    if (type === ControlType.kraftVersion || type === ControlType.voters) this.quorum.set(type, control);
    if (type === ControlType.voters || type === ControlType.leaderChange) {
      // Both messages begin with their own version.
      const layout = type === ControlType.voters ? VotersRecord : LeaderChangeMessage;
      this.voterIds = decode(layout, value.readInt16BE(0), new Reader(value)).voters.map((voter) => voter.voterId);
    }
  }

  #addData(record: MetadataRecord): void {
    if (record.type === 'BeginTransaction' || record.type === 'AbortTransaction') {
      this.#hasAborted ||= this.#transaction !== undefined;
      this.#transaction = record.type === 'BeginTransaction' ? [] : undefined;
    } else if (record.type === 'EndTransaction') {
      for (const held of this.#transaction ?? []) this.#apply(held);
      this.#transaction = undefined;
    } else if (this.#transaction) {
      this.#transaction.push(record);
    } else {
      this.#apply(record);
    }
  }

  #apply(record: MetadataRecord): void {
    // Kafka's registrations stay out of the image, whose brokers are those of a cluster on etcd.
    if (record.type === 'RegisterBroker') this.brokerIds.add(record.brokerId);
    else if (record.type === 'UnregisterBroker') this.brokerIds.delete(record.brokerId);
    else if (record.type === 'RegisterController') this.controllerIds.add(record.controllerId);
    else this.image.apply(record);
  }
}
