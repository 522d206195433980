// What every network must do, and then the faults that only the one in memory can be told to have.
import { describe, expect, onTestFinished, test } from 'vitest';
import { addressOf, type Network, probePort, type Socket } from '../../src/platform/net/network.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { systemClock } from '../../src/platform/time/clock.ts';
import { patterned } from '../server/connection-support.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryNetwork } from '../support/memory-network.ts';
import { until } from '../support/until.ts';

const soon = <T>(what: string, probe: () => T) => until(what, probe, { everyMs: 1 });

/** Notes all that happens to a socket. Errors are noted by their code. */
class End {
  readonly events: string[] = [];
  readonly chunks: Buffer[] = [];
  socket!: Socket;

  watch(socket: Socket) {
    this.socket = socket;
    socket.on('data', (chunk) => this.chunks.push(chunk));
    socket.on('error', (error) => this.events.push(Object(error).code));
    for (const event of ['end', 'close'] as const) socket.on(event, () => this.events.push(event));
    onTestFinished(() => void socket.destroy());
    return this;
  }

  get text() {
    return this.chunks.join('');
  }

  until(event: string) {
    return soon(event, () => this.events.includes(event));
  }
}

async function listenOn(network: Network, port = 0) {
  const accepted: End[] = [];
  const onAccept = (socket: Socket) => accepted.push(new End().watch(socket));
  const binding = await network.listen({ host: '127.0.0.1', port }, { onAccept, onError() {} });
  onTestFinished(() => binding.close());
  return { binding, accepted, address: { host: '127.0.0.1', port: binding.port } };
}

function dial(network: Network, address) {
  const end = new End();
  return end.watch(network.dial(address, { onConnect: () => end.events.push('connect') }));
}

describe.each([
  ['the real network', nodeNetwork],
  ['the network in memory', new MemoryNetwork(systemClock).host('127.0.0.1')],
])('%s', (_, network) => {
  async function pair() {
    const { binding, accepted, address } = await listenOn(network);
    const client = dial(network, address);
    await client.until('connect');
    return { binding, address, client, server: await soon('the accept', () => accepted[0]) };
  }

  test('carries bytes in order both ways, and names the ends', async () => {
    const { address, client, server } = await pair();
    server.socket.resume();
    for (const text of ['a', 'bc', 'd']) client.socket.write(Buffer.from(text));
    server.socket.write(Buffer.from('back'));
    await soon('the bytes', () => server.text === 'abcd' && client.text === 'back');
    const { localPort, remotePort } = server.socket;
    expect([addressOf(server.socket), localPort, remotePort]).toEqual([
      '127.0.0.1',
      address.port,
      client.socket.localPort,
    ]);
  });

  test('holds up a writer until an accepted socket is resumed', async () => {
    const { client, server } = await pair();
    const bytes = patterned(32 << 20);
    client.socket.write(bytes, () => client.events.push('written'));
    server.socket.write(Buffer.from('a round trip'));
    await soon('the round trip', () => client.text);
    expect([client.events, server.chunks]).toEqual([['connect'], []]);
    server.socket.resume();
    await client.until('written');
    client.socket.destroy();
    await server.until('end');
    expect(Buffer.concat(server.chunks).equals(bytes)).toBe(true);
  });

  test('keeps an accepted socket open when its peer has gone, until a write finds that out', async () => {
    const { client, server } = await pair();
    server.socket.resume();
    client.socket.destroy();
    expect([client.socket.destroyed, client.events]).toEqual([true, ['connect']]);
    await server.until('end');
    expect([client.events, server.socket.destroyed]).toEqual([['connect', 'close'], false]);
    await soon('the reset', () => server.socket.destroyed || void server.socket.write(Buffer.from('x')));
    await server.until('close');
    expect(server.events).toEqual(['end', expect.stringMatching(/EPIPE|ECONNRESET/), 'close']);
  });

  test('closes a dialed socket after the last bytes of its peer', async () => {
    const { client, server } = await pair();
    server.socket.write(Buffer.from('last'), () => server.socket.destroy());
    await client.until('close');
    expect([client.text, client.events]).toEqual(['last', ['connect', 'end', 'close']]);
  });

  test('ends a write that waits when the peer closes', async () => {
    const { client, server } = await pair();
    client.socket.write(Buffer.alloc(32 << 20), () => client.events.push('called back'));
    server.socket.destroy();
    await Promise.all([client.until('close'), client.until('called back')]);
  });

  test('gives a port to one listener, and rejects once that has closed, but keeps its connections', async () => {
    const { binding, address, client, server } = await pair();
    await expect(listenOn(network, address.port)).rejects.toMatchObject({ code: 'EADDRINUSE' });
    expect(await probePort({ network, clock: systemClock }, address)).toBe('open');
    binding.close();
    expect(await probePort({ network, clock: systemClock }, address)).toBe('refused');
    const late = dial(network, address);
    await late.until('close');
    expect(late.events).toEqual(['ECONNREFUSED', 'close']);
    server.socket.write(Buffer.from('still open'));
    await soon('the bytes', () => client.text === 'still open');
  });
});

describe('faults in memory', () => {
  const ADDRESS = { host: 'b', port: 1 };

  async function pair() {
    const clock = new ManualClock();
    const network = new MemoryNetwork(clock);
    const { accepted } = await listenOn(network.host('b'), ADDRESS.port);
    const client = dial(network.host('a'), ADDRESS);
    await clock.advance(0);
    const [server] = accepted;
    server.socket.resume();
    const eventsOfDial = async (host = network.host('a')) => {
      const { events } = dial(host, ADDRESS);
      await clock.advance(1000);
      return events;
    };
    return { clock, network, client, server, eventsOfDial };
  }

  test('a short delay does not overtake a long one', async () => {
    const { clock, network, client, server } = await pair();
    const delays = [50, 10, 70];
    network.delayMs = () => delays.shift() ?? 0;
    for (const text of 'abc') client.socket.write(Buffer.from(text));
    const seen = [];
    for (const stepMs of [49, 1, 20]) seen.push(await clock.advance(stepMs).then(() => server.text));
    expect(seen).toEqual(['', 'ab', 'abc']);
  });

  test('a stall holds one direction, and loses nothing', async () => {
    const { clock, network, client, server, eventsOfDial } = await pair();
    network.block('a', 'b');
    client.socket.write(Buffer.from('there'));
    server.socket.write(Buffer.from('back'));
    const events = await eventsOfDial();
    expect([server.text, client.text, events]).toEqual(['', 'back', []]);
    network.heal('a', 'b');
    await clock.advance(0);
    expect([server.text, events]).toEqual(['there', ['connect']]);
  });

  test.each([
    ['reset', ['connect', 'ECONNRESET', 'close'], ['ECONNRESET', 'close']],
    ['refuse', ['connect'], ['ECONNREFUSED', 'close']],
  ] as const)('a link can %s', async (blockage, ofOpen, ofNew) => {
    const { network, client, eventsOfDial } = await pair();
    network.block('a', 'b', blockage);
    expect([await eventsOfDial(), client.events]).toEqual([ofNew, ofOpen]);
    network.heal();
    expect(await eventsOfDial()).toEqual(['connect']);
  });

  test('a killed process resets its connections, rejects new ones, and reaches nobody', async () => {
    const { network, client, eventsOfDial } = await pair();
    const killed = network.host('b');
    killed.kill();
    expect(await eventsOfDial()).toEqual(['ECONNREFUSED', 'close']);
    expect(client.events).toEqual(['connect', 'ECONNRESET', 'close']);
    await listenOn(network.host('b'), ADDRESS.port);
    expect([await eventsOfDial(killed), await eventsOfDial()]).toEqual([['ENETDOWN', 'close'], ['connect']]);
  });

  test('a host without power is silent until it is back', async () => {
    const { clock, network, client, eventsOfDial } = await pair();
    network.host('b').kill({ tellsPeers: false });
    client.socket.write(Buffer.from('anyone?'));
    const events = await eventsOfDial();
    expect([events, client.events]).toEqual([[], ['connect']]);
    network.host('b');
    await clock.advance(0);
    expect([events, client.events]).toEqual([
      ['ECONNREFUSED', 'close'],
      ['connect', 'ECONNRESET', 'close'],
    ]);
  });
});
