// The name node answers for names, and redirects to a data node for bytes. A file is visible while it is being
// written, so each is written under another name and renamed.
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { StoreConfig } from '../../config/remote-config.ts';
import type { Random } from '../../platform/random.ts';
import { lentPieces } from './lean-http.ts';
import { type Body, isTransientStatus, type ObjectStore, StoreRefusal } from './store.ts';

const DEFAULT_PORTS = { 'http:': '9870', 'https:': '9871' };
const TRANSIENT_EXCEPTIONS = new Set(['StandbyException', 'RetriableException', 'SafeModeException', 'IOException']);

interface FileStatus {
  pathSuffix: string;
  type: string;
  length: number;
  modificationTime: number;
}

interface Answer {
  RemoteException?: { exception: string; message: string };
  FileStatus?: FileStatus;
  DirectoryListing?: { partialListing: { FileStatuses: { FileStatus: FileStatus[] } }; remainingEntries: number };
}

async function jsonOf(response: IncomingMessage): Promise<Answer> {
  const body = await text(response);
  try {
    return JSON.parse(body) ?? {};
  } catch {
    return {};
  }
}

/** Undefined for a path that does not exist. */
async function checked(response: IncomingMessage): Promise<IncomingMessage | undefined> {
  const status = response.statusCode ?? 0;
  if (status < 300) return response;
  const { exception = '', message = 'the server does not answer as WebHDFS does' } =
    (await jsonOf(response)).RemoteException ?? {};
  if (exception === 'FileNotFoundException') return undefined;
  const isTransient = isTransientStatus(status) || TRANSIENT_EXCEPTIONS.has(exception);
  throw new StoreRefusal(`${status} ${exception}: ${message.split('\n')[0]}`, isTransient);
}

export function webHdfsStore({ url, scheme, delegationToken }: StoreConfig, random: Random): ObjectStore {
  const { username, hostname, port, pathname } = new URL(url);
  const [protocol, transport] = scheme === 'swebhdfs' ? (['https:', https] as const) : (['http:', http] as const);
  const agent = new transport.Agent({ keepAlive: true });
  const root = `${pathname.replace(/\/$/, '')}/`;
  const user = username ? { 'user.name': decodeURIComponent(username) } : {};
  const identity = delegationToken ? { delegation: delegationToken } : user;

  function send(method: string, target: URL, signal: AbortSignal, body?: Body): Promise<IncomingMessage> {
    const content = { 'Content-Type': 'application/octet-stream', 'Content-Length': body?.sizeBytes ?? 0 };
    const headers = { 'X-XSRF-HEADER': '""', ...(method === 'PUT' && content) };
    return new Promise((resolve, reject) => {
      const request = transport.request(target, { method, headers, agent, signal }, resolve).on('error', reject);
      if (body) pipeline(Readable.from(body.pieces, { objectMode: false }), request).catch(reject);
      else request.end();
    });
  }

  /** The first step never carries the body, as the protocol asks. */
  async function call(method: string, key: string, query: Record<string, string>, signal: AbortSignal, body?: Body) {
    const target = new URL(`${protocol}//${hostname}:${port || DEFAULT_PORTS[protocol]}/webhdfs/v1${root}${key}`);
    target.search = new URLSearchParams({ ...query, ...identity }).toString();
    const first = await send(method, target, signal);
    const next = first.statusCode === 307 ? URL.parse(first.headers.location ?? '', target.href) : null;
    if (!next) return checked(first);
    first.resume();
    if (next.protocol !== protocol) throw new StoreRefusal(`it redirects from ${protocol} to ${next.protocol}`, false);
    return checked(await send(method, next, signal, body));
  }

  async function ask(...question: Parameters<typeof call>): Promise<Answer | undefined> {
    const response = await call(...question);
    return response && jsonOf(response);
  }

  const sizeOf = async (key: string, signal: AbortSignal): Promise<number | undefined> =>
    (await ask('GET', key, { op: 'GETFILESTATUS' }, signal))?.FileStatus?.length;

  return {
    async put(key, body, signal) {
      const temporary = `${key}.${random.bytes(4).toString('hex')}.tmp`;
      await ask('PUT', temporary, { op: 'CREATE' }, signal, body);
      if ((await sizeOf(temporary, signal)) !== body.sizeBytes) throw new StoreRefusal('it kept only a part', true);
      const rename = { op: 'RENAME', destination: decodeURIComponent(root) + key, renameoptions: 'OVERWRITE' };
      if (!(await ask('PUT', temporary, rename, signal))) throw new StoreRefusal('the file vanished', true);
    },

    async get(key, range, signal) {
      const part = range && { offset: String(range.position), length: String(range.sizeBytes) };
      try {
        const response = await call('GET', key, { op: 'OPEN', ...part }, signal);
        return response && lentPieces(response);
      } catch (error) {
        // An offset past the end is a plain IOException, as many passing faults are.
        const mayBeShort = range && error instanceof StoreRefusal;
        if (mayBeShort && ((await sizeOf(key, signal)) ?? Infinity) <= range.position) return Readable.from([]);
        throw error;
      }
    },

    async *list(folder, signal) {
      for (let after = ''; ; ) {
        const answer = await ask(
          'GET',
          folder,
          { op: 'LISTSTATUS_BATCH', ...(after && { startAfter: after }) },
          signal,
        );
        if (!answer) return;
        const entries = answer.DirectoryListing?.partialListing.FileStatuses.FileStatus;
        if (!entries) throw new StoreRefusal('the server does not answer as WebHDFS does', false);
        yield {
          objects: entries
            .filter(({ type }) => type === 'FILE')
            .map((each) => ({ name: each.pathSuffix, sizeBytes: each.length, modifiedMs: each.modificationTime })),
          folders: entries.filter(({ type }) => type === 'DIRECTORY').map(({ pathSuffix }) => pathSuffix),
        };
        if (!answer.DirectoryListing?.remainingEntries) return;
        const last = entries.at(-1)?.pathSuffix ?? after;
        if (last === after) throw new StoreRefusal('a listing broke off', false);
        after = last;
      }
    },

    async remove(key, signal) {
      await ask('DELETE', key, { op: 'DELETE' }, signal);
    },

    async removeFolder(folder, signal) {
      await ask('DELETE', folder, { op: 'DELETE' }, signal).catch((error: Error) => {
        if (!error.message.includes('PathIsNotEmptyDirectoryException')) throw error;
      });
    },

    close: () => agent.destroy(),
  };
}
