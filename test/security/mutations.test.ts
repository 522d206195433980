// Damaged requests of every type and version, on a broker of the test's own. `npm run test:mutations` sends 100,000.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { encodeRequest } from '../../src/protocol/header.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../src/protocol/messages/sasl-handshake.ts';
import { CODECS } from '../../src/record/header.ts';
import { versionsOf } from '../scenarios/harness/versions.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { produceBody } from '../support/broker-requests.ts';
import { splitFrames } from '../support/frames.ts';
import { seededRandom } from '../support/random.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf, patched, readShorthand } from '../support/wire-batches.ts';
import { rightsCases } from './least-rights.ts';
import { buildWorld } from './rights-transcript.ts';
import { addUser, startSecured } from './secured.ts';

const COUNT = Number(process.env.KLAMM_MUTATIONS ?? 2000);
const LANES = 8;
const HUNG_MS = 60_000;
const SENTINEL_ID = 0x5e97_1e15;
const SENTINEL = encodeRequest(ApiVersions, 0, {}, SENTINEL_ID);
/** Fetch, JoinGroup and SyncGroup wait as long as they are asked to. */
const MAY_WAIT = [1, 11, 14];
const EDGES = [0, 1, -1, 127, 128, 255, 0x7fff, 0x7fff_ffff, -0x8000_0000];

const random = seededRandom(Number(process.env.KLAMM_SEED ?? 12));
const pick = <T>(items: readonly T[]): T => items[random.below(items.length)];

function mutated(original: Buffer): Buffer {
  let bytes = Buffer.from(original);
  for (let left = 1 + random.below(3); left > 0 && bytes.length > 4; left--) {
    const at = random.below(bytes.length);
    const kind = random.below(8);
    if (kind < 3) bytes[at] ^= 1 << random.below(8);
    else if (kind < 5) bytes[at] = pick(EDGES);
    else if (kind === 5) bytes.writeInt32BE(pick(EDGES), Math.min(at, bytes.length - 4));
    else {
      const inserted = kind === 6 ? random.bytes(1 + random.below(8)) : Buffer.of();
      bytes = Buffer.concat([bytes.subarray(0, at), inserted, bytes.subarray(at + random.below(8))]);
    }
  }
  return bytes;
}

function mutatedFrame(frame: Buffer): Buffer {
  const content = mutated(frame.subarray(4));
  const result = Buffer.concat([Buffer.alloc(4), content]);
  result.writeInt32BE(content.length);
  return result;
}

/** With a right checksum, so that the damage gets past it. */
function damagedWrite(): Buffer {
  const batch = batchOf('a=1 b=2 c', 1000, { codec: pick(CODECS) });
  const damaged = mutated(batch);
  const records = damaged.length > 61 ? patched(damaged, () => {}) : damaged;
  return encodeRequest(Produce, 9, produceBody('written', records), 1);
}

/** A connection that is used until the broker closes it. */
class Lane {
  #socket: Socket | undefined;
  #onSentinel = () => {};

  /** `leaves` is for a request that may rightly wait, or whose size is wrong: the broker must notice its client go. */
  async send(port: number, bytes: Buffer, leaves: boolean): Promise<'served' | 'closed' | 'hung'> {
    const socket = this.#socket ?? (await this.#open(port));
    this.#socket = undefined;
    let timer: NodeJS.Timeout | undefined;
    const outcome = await new Promise<'served' | 'closed' | 'hung'>((resolve) => {
      this.#onSentinel = () => leaves || resolve('served');
      socket.removeAllListeners('close').on('close', () => resolve('closed'));
      timer = setTimeout(resolve, HUNG_MS, 'hung');
      if (leaves) socket.end(bytes);
      else socket.write(Buffer.concat([bytes, SENTINEL]));
    });
    clearTimeout(timer);
    if (outcome === 'served') this.#socket = socket;
    else socket.destroy();
    return outcome;
  }

  async #open(port: number) {
    const socket = connect({ port, host: HOST, noDelay: true }).on('error', () => {});
    const receive = splitFrames((frame) => frame.readInt32BE(0) === SENTINEL_ID && this.#onSentinel());
    await once(socket, 'connect');
    return socket.on('data', receive);
  }

  close() {
    this.#socket?.destroy();
  }
}

test(`${COUNT} mutated requests cause no crash, no hung connection and no damaged log`, {
  timeout: 120_000 + 30 * COUNT,
}, async () => {
  const settings = {
    'klamm.max.partitions': 300,
    'connection.failed.authentication.delay.ms': 0,
    'group.max.session.timeout.ms': 30_000,
  };
  const secured = await startSecured('klamm', startKlamm, { settings });
  const { broker } = secured;
  onTestFinished(() => broker.close());
  const requests = rightsCases(await buildWorld(broker)).flatMap(({ api, body, from = 0, to = Infinity }) =>
    versionsOf(api)
      .filter((version) => version >= from && version <= to)
      .map((version) => encodeRequest(api, version, body(version), 1)),
  );
  await addUser(broker, 'alice');
  await broker.createTopic('bystander', { 'retention.ms': -1 });
  await broker.append('bystander', batchOf('a=1 b=2'));
  const logins = [
    ['PLAIN', '\0alice\0wrong'],
    ['SCRAM-SHA-256', 'n,,n=alice,r=nonce'],
  ].map(([mechanism, message]) => [
    encodeRequest(SaslHandshake, 1, { mechanism }, 1),
    encodeRequest(SaslAuthenticate, 2, { authBytes: Buffer.from(message) }, 1),
  ]);

  const tally = { served: 0, closed: 0, hung: 0 };
  const saslPort = secured.portOf('SASL_PLAINTEXT');
  async function sendOne(lane: Lane) {
    const kind = random.below(20);
    if (kind === 0) return lane.send(broker.port, mutated(pick(requests)), true);
    if (kind > 1) {
      const bytes = kind < 5 ? damagedWrite() : mutatedFrame(pick(requests));
      return lane.send(broker.port, bytes, bytes.length >= 6 && MAY_WAIT.includes(bytes.readInt16BE(4)));
    }
    const [handshake, message] = pick(logins);
    const frames = random.below(3) === 0 ? [mutatedFrame(handshake), message] : [handshake, mutatedFrame(message)];
    return new Lane().send(saslPort, Buffer.concat(frames), true);
  }
  const lanes = Array.from({ length: LANES }, () => new Lane());
  await Promise.all(
    lanes.map(async (lane) => {
      for (let count = 0; count < COUNT / LANES && tally.hung === 0; count++) tally[await sendOne(lane)]++;
      lane.close();
    }),
  );

  expect(
    broker
      .output()
      .split('\n')
      .filter((line) => line.includes('"level":"error"'))
      .slice(0, 5),
  ).toEqual([]);
  expect(tally.hung).toBe(0);
  expect(Math.min(tally.served, tally.closed)).toBeGreaterThan(COUNT / 10);
  await broker.restart();
  expect(await readShorthand(broker, 'bystander')).toBe('0:a=1 1:b=2');
  await broker.stop();
  expect(await runKlamm('verify', broker.directory)).toMatchObject({ exitCode: 0 });
});
