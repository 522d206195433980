// What the clients of Load.java did and saw, one event a line:
//
//   send TOPIC PARTITION VALUE TRANSACTION     before it is sent. A value is WRITER:NUMBER, and `-` is no transaction
//   key | tombstone VALUE KEY                  after the `send` of a record that has a key. VALUE only names a tombstone
//   ack TOPIC PARTITION OFFSET VALUE
//   committing | committed | aborted TRANSACTION
//   copied COUNT                               a transaction of the copier
//   read TOPIC PARTITION OFFSET VALUE          by the `read_committed` consumer that runs through the faults
//   end TOPIC PARTITION OFFSET                 a high watermark, as one consumer is told it
//   start TOPIC PARTITION OFFSET               a log start offset, likewise
//   deleting TOPIC PARTITION OFFSET            the records below it may go, by DeleteRecords or as tiering is turned off
//   deleted TOPIC PARTITION OFFSET             DeleteRecords was acknowledged
//   final TOPIC PARTITION OFFSET VALUE         by a `read_committed` consumer after the last fault
//   error CLIENT CLASS MESSAGE
//   done

export interface Placed {
  offset: number;
  value: string;
}

export interface Sent {
  /** As in `plain-0`. */
  partition: string;
  transaction: string | undefined;
  acknowledgedAt?: number;
  key?: string;
  isTombstone?: boolean;
}

/** The offsets below which a partition's records may have been deleted, and must have been. */
export interface Deletion {
  requested: number;
  acknowledged: number;
}

export class History {
  readonly lines: string[] = [];
  readonly sent = new Map<string, Sent>();
  /** The latest word on each. One that is missing was left open. */
  readonly transactions = new Map<string, 'committing' | 'committed' | 'aborted'>();
  readonly read = new Map<string, Placed[]>();
  readonly final = new Map<string, Placed[]>();
  readonly ends = new Map<string, number[]>();
  /** Each with the deletions up to that time. */
  readonly starts = new Map<string, (Deletion & { offset: number })[]>();
  readonly errors: { client: string; name: string; message: string }[] = [];
  /** How often each kind of event came, and for those of a partition also each kind there, as in `ack plain-0`. */
  readonly counts = new Map<string, number>();
  readonly #deletions = new Map<string, Deletion>();

  add(line: string): this {
    this.lines.push(line);
    const [kind, ...words] = line.split(' ');
    const partition = `${words[0]}-${words[1]}`;
    const offset = Number(words[2]);
    for (const key of kind === 'ack' ? [kind, `ack ${partition}`] : [kind]) this.counts.set(key, this.count(key) + 1);
    switch (kind) {
      case 'send':
        this.sent.set(words[2], { partition, transaction: words[3] === '-' ? undefined : words[3] });
        break;
      case 'key':
      case 'tombstone':
        Object.assign(this.sent.get(words[0]) as Sent, { key: words[1], isTombstone: kind === 'tombstone' });
        break;
      case 'ack':
        (this.sent.get(words[3]) as Sent).acknowledgedAt = offset;
        break;
      case 'committing':
      case 'committed':
      case 'aborted':
        this.transactions.set(words[0], kind);
        break;
      case 'read':
      case 'final':
        listIn(this[kind], partition).push({ offset, value: words[3] });
        break;
      case 'end':
        listIn(this.ends, partition).push(offset);
        break;
      case 'start':
        listIn(this.starts, partition).push({ offset, ...this.deletionOf(partition) });
        break;
      case 'deleting':
      case 'deleted': {
        const deletion = this.deletionOf(partition);
        const bound = kind === 'deleting' ? 'requested' : 'acknowledged';
        this.#deletions.set(partition, { ...deletion, [bound]: Math.max(deletion[bound], offset) });
        break;
      }
      case 'error':
        this.errors.push({ client: words[0], name: words[1], message: words.slice(2).join(' ') });
        break;
      case 'copied':
      case 'done':
        break;
      default:
        throw new Error(`The history has an unknown line: ${line}`);
    }
    return this;
  }

  deletionOf(partition: string): Deletion {
    return this.#deletions.get(partition) ?? { requested: 0, acknowledged: 0 };
  }

  count(key: string): number {
    return this.counts.get(key) ?? 0;
  }
}

function listIn<T>(lists: Map<string, T[]>, key: string): T[] {
  const list = lists.get(key) ?? [];
  lists.set(key, list);
  return list;
}
