// `klamm console DIR`: the console with no broker, on loopback, and with no route that changes anything.

import type { IncomingMessage } from 'node:http';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { Pulse } from '../../reports/console/page.ts';
import { type DirectoryOptions, directorySource } from '../../reports/source/directory.ts';
import type { SchemaRegistry } from '../../schemas/registry.ts';
import { isSamePassword } from '../../security/sasl/server.ts';
import { rejectForeign } from '../access.ts';
import { bindHttp } from '../listener.ts';
import { HttpError } from '../route.ts';
import { findRoute, serveResponses } from '../server.ts';
import { API, PAGES, REPORT_NAMES, type ReportName } from './pages.ts';
import { respondWithReport } from './reports.ts';

const HOST = '127.0.0.1';
/** A source is reused for this long, or for this many times what its slowest report took. */
const FRESH = { atLeastMs: 2000, timesTheWork: 20 };

interface Options extends Pick<DirectoryOptions, 'path' | 'settings'> {
  readonly machine: Pick<Machine, 'disk' | 'clock' | 'logger'>;
  readonly port: number;
  readonly registry?: SchemaRegistry | undefined;
  /** The secret begins every path, since a port is open to all of the machine's users and the directory may not be. */
  readonly secret: string;
}

export async function serveDirectory(options: Options): Promise<{ url: string; close(): void }> {
  const { machine, path, settings, secret, registry } = options;
  const { disk, clock, logger } = machine;
  const read = () => ({
    source: directorySource({ disk, clock, path, settings }),
    freshUntilMs: clock.monotonicMs() + FRESH.atLeastMs,
    atMs: clock.monotonicMs(),
  });
  let latest = read();

  async function report(name: ReportName, query: URLSearchParams, signal: AbortSignal): Promise<object> {
    const startMs = clock.monotonicMs();
    if (startMs > latest.freshUntilMs) latest = read();
    const reading = latest;
    // A directory's source takes tiering to be allowed, which nobody has set.
    const given = { ...reading.source.layers, file: settings ?? new Map() };
    const source = name === 'settings' && !query.has('topic') ? { ...reading.source, layers: given } : reading.source;
    const response = await respondWithReport(name, source, { query, rights: undefined, signal, registry });
    const workMs = clock.monotonicMs() - startMs;
    reading.freshUntilMs = Math.max(reading.freshUntilMs, reading.atMs + FRESH.timesTheWork * workMs);
    return response;
  }

  const pulse = (): Pulse => ({
    origin: 'directory',
    name: path,
    bootstrapServer: null,
    nowMs: clock.wallMs(),
    nodeId: latest.source.nodeId,
    brokerIds: [],
    downBrokerIds: [],
  });
  const routes = [
    ...PAGES,
    { method: 'GET' as const, path: `${API}pulse`, respond: pulse },
    ...REPORT_NAMES.map((name) => ({ method: 'GET' as const, path: API + name, respond: report.bind(null, name) })),
  ];

  async function respond(request: IncomingMessage, signal: AbortSignal, onRead: () => void): Promise<unknown> {
    rejectForeign(request, new Set());
    const [, given = '', route = '', search] = /^\/([^/?]*)(\/[^?]*)(.*)$/s.exec(request.url ?? '') ?? [];
    if (!isSamePassword(given, secret)) {
      throw new HttpError(403, 'KLAMM_FORBIDDEN', 'Open the whole address that `klamm console` printed.');
    }
    onRead();
    try {
      return await findRoute(routes, request.method ?? '', route).respond(new URLSearchParams(search), signal);
    } catch (error) {
      if (error instanceof KlammError || !codeOf(error)) throw error;
      latest.freshUntilMs = 0;
      throw new KlammError(
        'KLAMM_READ_FAILED',
        `${messageOf(error)}. A running broker may have removed it. Try again.`,
      );
    }
  }

  const serve = serveResponses(machine, respond);
  const address = { host: HOST, port: options.port };
  const binding = await bindHttp(address, logger, async (socket) => serve(socket)).catch((cause) => {
    const message = `Cannot serve on ${HOST}:${options.port} (${messageOf(cause)}). Choose another --port, or leave it out.`;
    throw new KlammError('KLAMM_CANNOT_LISTEN', message, { cause });
  });
  return { url: `http://${HOST}:${binding.port}/${secret}/`, close: binding.close };
}
