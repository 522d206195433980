import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import { DelayedResponse } from '../../src/network/request-handler.ts';
import { type OpenNode, openNode } from '../../src/node/open-node.ts';
import { decode, encode } from '../../src/protocol/codec.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { ShareFetch } from '../../src/protocol/messages/share-fetch.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { Writer } from '../../src/protocol/writer.ts';
import { API_TABLE } from '../../src/server/api-table.ts';
import { BrokerRequests, type Settings } from '../support/broker-requests.ts';
import type { testMachine } from '../support/test-machine.ts';

export type TestMachine = ReturnType<typeof testMachine>;

const listener = { name: 'PLAINTEXT', host: 'broker.test', port: 9092 };

function overTheWire(layout, version, value) {
  const writer = new Writer();
  encode(layout, version, value, writer);
  return decode(layout, version, new Reader(Buffer.from(writer.toBuffer())));
}

function copySlices({ responses = [] }) {
  for (const response of responses.flatMap(({ partitions }) => partitions)) {
    if (response.records?.bytes) response.records = response.records.bytes;
    if (!response.records?.file) continue;
    const { file, position, sizeBytes } = response.records;
    response.records = Buffer.alloc(sizeBytes);
    file.open().read(response.records, position);
  }
}

/** A whole broker on a machine in memory. Requests sent in one turn make one run. After a crash it answers nothing. */
export class MemoryBroker extends BrokerRequests {
  readonly kind = 'klamm';
  readonly client = { send: (api, version, body) => this.#handle(api, version, body) } as OutboundConnection;
  readonly machine: TestMachine;
  readonly node: OpenNode;

  constructor(machine: TestMachine, node: OpenNode) {
    super();
    this.machine = machine;
    this.node = node;
  }

  static async open(machine: TestMachine, settings: Settings = {}, descriptorLimit = 1024) {
    const entries = Object.entries({ 'log.dirs': '/data', 'klamm.log.dir.reserve.bytes': 0, ...settings });
    const file = new Map(entries.map(([name, value]) => [name, `${value}`]));
    return new MemoryBroker(machine, await openNode({ machine, settings: file, descriptorLimit }));
  }

  #handle(api, version, body) {
    const { api: served, handle, endRun } = API_TABLE.get(api.key);
    const { broker } = this.node;
    return new Promise((resolve, reject) => {
      const answer = (response) => {
        try {
          if (api === Fetch || api === ShareFetch) copySlices(response);
          if (!this.machine.disk.isDead) resolve(overTheWire(api.response, version, response));
        } catch (error) {
          reject(error);
        }
      };
      const outcome = handle(
        overTheWire(served.request, version, body),
        { version, clientId: null, clientAddress: '127.0.0.1', listener },
        broker,
      );
      if (outcome instanceof DelayedResponse) outcome.onResponse = answer;
      else if (outcome instanceof Promise) outcome.then(answer, reject);
      else answer(outcome);
      if (endRun) queueMicrotask(() => endRun(broker));
    });
  }

  /** Klamm's partitions are ready when it answers. */
  override async untilLeading() {}

  stored(topic: string, partition = 0) {
    return this.node.broker.replicas.byName.get(topic)?.partitions[partition]?.stored;
  }

  baseOffsets(topic: string, partition = 0): number[] {
    return this.stored(topic, partition).log.segments.all.map(({ baseOffset }) => baseOffset);
  }

  /** What it has logged above the level of information. */
  get complaints(): string[] {
    return this.machine.logged.filter(({ level }) => level !== 'info').map(({ message }) => message);
  }
}
