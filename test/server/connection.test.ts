import { describe, expect, test, vi } from 'vitest';
import { DelayedResponse, NO_RESPONSE } from '../../src/network/request-handler.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { until } from '../support/until.ts';
import { frame, frames, kernel, OtherProbe, PATHS, type ProbeHandle, patterned, rig } from './connection-support.ts';

type Pending = DelayedResponse<{ id: number }>;

const echo: ProbeHandle = ({ id, payload }) => ({ id, parts: [{ records: payload }] });
const upTo = (count: number) => Array.from({ length: count }, (_, id) => id);

/** A handler that leaves every response to the test. */
function deferring(holdsConnection: boolean) {
  const pending: Pending[] = [];
  const handle = () => pending[pending.push(new DelayedResponse(holdsConnection)) - 1];
  return { pending, handle, reach: (count: number) => until(`${count} requests`, () => pending.length >= count) };
}

describe.each(PATHS)('on the %s path, a connection', (path) => {
  test('reads frames of every size, however they are cut and whatever other connections read meanwhile', async () => {
    const { peer } = await rig(path, echo);
    const sizes = [0, 100, 32_750, 32_768, 7, 70_000, 262_144, 1, 1 << 20, 5_000_000, 3];
    const send = async (cutBytes: number) => {
      const client = await peer();
      const payloads = sizes.map((size, id) => patterned(size, cutBytes + id));
      const stream = Buffer.concat(payloads.map((payload, id) => frame(id, payload)));
      for (let at = 0; at < stream.length; ) {
        // The first frames go a byte at a time, which cuts their sizes too.
        const end = at + (at < 200 ? 1 : cutBytes);
        await new Promise((resolve) => client.socket.write(stream.subarray(at, end), () => setImmediate(resolve)));
        at = end;
      }
      await client.receive(sizes.length);
      return client.responses.map(({ parts }, id) => parts[0].records.equals(payloads[id]));
    };
    expect((await Promise.all([4099, 33_000, 300_001, 1 << 24].map(send))).flat()).not.toContain(false);
  });

  test('reads into one shared buffer', async () => {
    const memories = new Set<ArrayBufferLike>();
    const { peer } = await rig(path, ({ id, payload }) => ({ id: memories.add(payload.buffer) && id }));
    for (const client of [await peer(), await peer()]) {
      client.socket.write(frame(0, patterned(10)));
      await client.receive(1);
    }
    expect(memories.size).toBe(1);
  });

  test('sends answers in the order of the requests, whichever is ready first', async () => {
    const { pending, handle, reach } = deferring(false);
    const client = await (await rig(path, handle)).peer();
    client.socket.write(Buffer.concat([frames(4), frame(4, undefined, OtherProbe)]));
    await reach(4);
    pending[2].onResponse(NO_RESPONSE);
    for (const id of [3, 0, 1]) pending[id].onResponse({ id });
    expect(await client.receive(4)).toEqual([0, 1, 3, 4]);
  });

  test('holds later requests behind one that asks for it, and never resumes inside the answering call', async () => {
    const { pending, handle, reach } = deferring(true);
    const { peer, letOthersRun } = await rig(path, handle);
    const client = await peer();
    client.socket.write(frames(2));
    await reach(1);
    await letOthersRun();
    pending[0].onResponse({ id: 0 });
    expect(pending).toHaveLength(1);
    await reach(2);
    pending[1].onResponse({ id: 1 });
    expect(await client.receive(2)).toEqual([0, 1]);
  });

  test('holds later requests behind a promise, and keeps their bytes', async () => {
    const events: string[] = [];
    const { peer } = await rig(path, async ({ id, payload }) => {
      events.push(`begin ${payload}`);
      await letOthersRun();
      events.push('end');
      return { id };
    });
    const { letOthersRun } = await rig(path, echo);
    const client = await peer();
    client.socket.write(Buffer.concat([frame(0, Buffer.from('a')), frame(1, Buffer.from('b'))]));
    await client.receive(2);
    expect(events).toEqual(['begin a', 'end', 'begin b', 'end']);
  });

  test('stops reading from a client that sends on while its request waits', async () => {
    const { pending, handle, reach } = deferring(true);
    const { peer, letOthersRun } = await rig(path, handle, { other: ({ id }) => ({ id }) });
    const client = await peer();
    const large = frame(1, patterned(1 << 20), OtherProbe);
    client.socket.write(frame(0));
    for (let count = 0; count < 64; count++) client.socket.write(large);
    await reach(1);
    await letOthersRun();
    expect(client.socket.writableLength).toBeGreaterThan(32 << 20);
    pending[0].onResponse({ id: 0 });
    expect(await client.receive(65)).toHaveLength(65);
  });

  test('bounds the requests that are unanswered', async () => {
    const { pending, handle, reach } = deferring(false);
    const { peer, letOthersRun } = await rig(path, handle);
    const client = await peer();
    client.socket.write(frames(1500));
    await reach(1024);
    await letOthersRun();
    expect(pending).toHaveLength(1024);
    for (const [id, later] of pending.entries()) later.onResponse({ id });
    await reach(1500);
    for (let id = 1024; id < 1500; id++) pending[id].onResponse({ id });
    expect(await client.receive(1500)).toEqual(upTo(1500));
  });

  test('ends a run before another type of request, with its bytes intact, and answers in one write', async () => {
    const events: string[] = [];
    const staged: { id: number; payload: Buffer; later: Pending }[] = [];
    const { peer } = await rig(
      path,
      (request) => staged[staged.push({ ...request, later: new DelayedResponse(false) }) - 1].later,
      {
        endRun() {
          events.push(staged.map(({ payload }) => payload).join('+'));
          for (const { id, later } of staged.splice(0)) later.onResponse({ id });
        },
        other: ({ id }) => ({ id: events.push('other') && id }),
      },
    );
    const send = kernel && vi.spyOn(kernel, 'send');
    const client = await peer();
    const [a, b, c] = ['a', 'b', 'c'].map((text) => Buffer.from(text));
    client.socket.write(Buffer.concat([frame(0, a), frame(1, b), frame(2, a, OtherProbe), frame(3, c)]));
    expect(await client.receive(4)).toEqual(upTo(4));
    expect(events).toEqual(['a+b', 'other', 'c']);
    if (send) expect(send).toHaveBeenCalledTimes(path === 'tuned' ? 1 : 0);
  });

  test('goes on through a run that is longer than the bound on unanswered requests', async () => {
    const staged: [number, Pending][] = [];
    const { peer } = await rig(path, ({ id }) => staged[staged.push([id, new DelayedResponse(false)]) - 1][1], {
      endRun: () => staged.splice(0).map(([id, later]) => later.onResponse({ id })),
    });
    const client = await peer();
    client.socket.write(frames(30_000));
    expect(await client.receive(30_000)).toEqual(upTo(30_000));
  });

  const FAULTS: [string, string, () => unknown][] = [
    ['gives an error', 'warn', () => new Error('on purpose')],
    ['throws', 'error', () => JSON.parse('{')],
    ['rejects', 'error', () => Promise.reject(new Error('a bug'))],
    ['gives what cannot be encoded', 'error', () => ({ parts: [{ records: null }] })],
  ];
  test.each(FAULTS)('answers the earlier requests and then closes, if a handler %s', async (_, level, fault) => {
    const handled: number[] = [];
    const { peer, logged } = await rig(path, ({ id }) => (handled.push(id) === 3 ? fault() : { id }) as never);
    const client = await peer();
    client.socket.write(frames(5));
    await client.closed;
    expect([client.ids, handled]).toEqual([upTo(2), upTo(3)]);
    expect(logged).toMatchObject([
      { level, message: expect.stringContaining('Closing the connection from 127.0.0.1') },
    ]);
  });

  test('closes and abandons the run, if its end throws', async () => {
    const onAbandoned = vi.fn();
    const { peer } = await rig(path, () => Object.assign(new DelayedResponse<never>(false), { onAbandoned }), {
      endRun: () => JSON.parse('{'),
    });
    const client = await peer();
    client.socket.write(frames(3));
    await client.closed;
    expect(onAbandoned).toHaveBeenCalledTimes(3);
  });

  test('takes a request of exactly socket.request.max.bytes, and names the setting at a larger one', async () => {
    const { peer, logged } = await rig(path, echo, { requestMaxBytes: frame(0, patterned(50)).length - 4 });
    const client = await peer();
    client.socket.write(Buffer.concat([frame(0, patterned(50)), frame(1, patterned(51)).subarray(0, 4)]));
    await client.closed;
    expect(client.ids).toEqual([0]);
    expect(logged).toMatchObject([{ level: 'warn', message: expect.stringContaining('socket.request.max.bytes') }]);
  });

  test('abandons a waiting request when its client leaves', async () => {
    const { pending, handle, reach } = deferring(true);
    const { peer, connections, logged } = await rig(path, handle);
    const [leaving, resetting] = [await peer(), await peer()];
    for (const client of [leaving, resetting]) client.socket.write(frame(0));
    await reach(2);
    const onAbandoned = vi.fn();
    for (const later of pending) later.onAbandoned = onAbandoned;
    leaving.socket.destroy();
    resetting.socket.resetAndDestroy();
    await until('both to close', () => connections.size === 0);
    pending[0].onResponse({ id: 0 });
    expect(onAbandoned).toHaveBeenCalledTimes(2);
    expect(logged).toEqual([]);
  });

  test('carries out all that a client sent before it stopped sending', async () => {
    const { peer } = await rig(path, ({ id }) => new Promise((resolve) => setTimeout(resolve, 1, { id })));
    const client = await peer();
    client.socket.end(frames(20));
    await client.closed;
    expect(client.ids).toEqual(upTo(20));
  });

  test('closes after connections.max.idle.ms of silence, counted from the latest request', async () => {
    const clock = new ManualClock();
    const { peer } = await rig(path, echo, { clock, maxIdleMs: 1000 });
    const [silent, busy] = [await peer(), await peer()];
    for (let id = 0; id < 4; id++) {
      busy.socket.write(frame(id));
      await busy.receive(id + 1);
      await clock.advance(999);
    }
    await silent.closed;
    expect(busy.socket.destroyed).toBe(false);
    await clock.advance(1);
    await busy.closed;
  });
});
