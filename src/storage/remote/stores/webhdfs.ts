// A file is visible while it is being written, so each is written as KEY.RANDOM.tmp and renamed.
//
// A name node renames over a file in one step. HttpFS cannot, so there the old file first becomes KEY.-old.RANDOM.tmp,
// and is deleted once the new one is in place. While KEY is missing, that file counts as KEY, so neither a reader nor
// a crash finds the object gone. Beside KEY it is a leftover like any other.

import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { parseStoreUrl } from '../../../config/remote-config.ts';
import { readRegularFile } from '../../../platform/disk/user-file.ts';
import { assert } from '../../../platform/errors.ts';
import type { Random } from '../../../platform/random.ts';
import {
  type Body,
  type Listing,
  type ObjectStore,
  type Range,
  readResponse,
  type StoreConfig,
  StoreRejection,
  statusRejection,
} from '../../../platform/stores/object-store.ts';
import { lentPieces } from './lean-http.ts';

// The name node answers for names, and redirects to a data node for bytes. Of several name nodes one is active, and
// the others say that they stand by.

const DEFAULT_PORTS = { 'http:': '9870', 'https:': '9871' };
const MAX_TOKEN_BYTES = 64 * 1024;
/** With security on, a standby cannot check a token, and names its exception only within another's message. */
const NOT_ACTIVE = /StandbyException|RetriableException|ObserverRetryOnActiveException/;
const TRANSIENT_EXCEPTIONS = new Set(['SafeModeException', 'IOException']);
const BAD_TOKEN = /InvalidToken|token .*(expired|can't be found)/i;
const TOKEN_ADVICE = 'Have a fresh token written to the file that klamm.remote.delegation.token.location names';

const NOT_WEBHDFS = 'the server does not respond as WebHDFS does';

type Query = Record<string, string>;

/** Undefined if the text is not a JSON object. */
function parseObject<T>(text: string): Partial<T> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Sends each request to the name node that is active, as the user or with the token of this moment. */
class NameNodes {
  /** The store's path, with a slash at each end and its escapes. */
  readonly root: string;
  readonly #config: StoreConfig;
  readonly #addresses: readonly URL[];
  readonly #transport: typeof http | typeof https;
  readonly #agent: http.Agent;
  readonly #user: Query;
  #active = 0;

  constructor(config: StoreConfig) {
    const places = parseStoreUrl(config.url);
    assert(places, 'the URL of the store was checked');
    const [{ username, pathname }] = places;
    const protocol = config.scheme === 'swebhdfs' ? 'https:' : 'http:';
    this.root = `${pathname.replace(/\/$/, '')}/`;
    this.#config = config;
    this.#addresses = places.map(
      ({ hostname, port }) => new URL(`${protocol}//${hostname}:${port || DEFAULT_PORTS[protocol]}`),
    );
    this.#transport = protocol === 'https:' ? https : http;
    this.#agent = new this.#transport.Agent({ keepAlive: true });
    this.#user = username ? { 'user.name': decodeURIComponent(username) } : {};
  }

  /** Undefined for a path that does not exist. The first step never carries the body, as the protocol asks. */
  async call(
    method: string,
    key: string,
    query: Query,
    signal: AbortSignal,
    body?: Body,
  ): Promise<IncomingMessage | undefined> {
    // A standby would redirect a write too, and only the data node would reject it, after the bytes were sent.
    if (body && this.#addresses.length > 1) (await this.call('GET', key, { op: 'GETFILESTATUS' }, signal))?.resume();
    const token = this.#token();
    const search = new URLSearchParams({ ...query, ...(token ? { delegation: token } : this.#user) });
    const { response, target } = await this.#askActive(
      method,
      `/webhdfs/v1${this.root}${key}?${search}`,
      token,
      signal,
    );
    if (response?.statusCode !== 307) return response;
    response.resume();
    const next = URL.parse(response.headers.location ?? '', target.href);
    if (next?.protocol !== target.protocol) {
      throw new StoreRejection(`it redirects from ${target.protocol} to ${next?.protocol}`, false);
    }
    return this.#checked(await this.#send(method, next, signal, body), token);
  }

  close(): void {
    this.#agent.destroy();
  }

  /** The file is read for each request, since a token lasts a day and Klamm has no Kerberos to renew it with. */
  #token(): string | undefined {
    const { delegationToken, delegationTokenPath } = this.#config;
    if (delegationTokenPath === undefined) return delegationToken;
    const token = readRegularFile(delegationTokenPath, MAX_TOKEN_BYTES).toString().trim();
    if (token === '') throw new StoreRejection(`${delegationTokenPath} holds no token`, true);
    return token;
  }

  async #askActive(method: string, path: string, token: string | undefined, signal: AbortSignal) {
    const { length } = this.#addresses;
    for (let tries = 1, at = this.#active; ; tries++, at = (at + 1) % length) {
      const target = new URL(path, this.#addresses[at]);
      try {
        const first = await this.#send(method, target, signal);
        const response = first.statusCode === 307 ? first : await this.#checked(first, token);
        this.#active = at;
        return { response, target };
      } catch (error) {
        if (error instanceof StoreRejection && !NOT_ACTIVE.test(error.message)) throw error;
        // A name node that hangs uses up this request's time, so the next request begins with another.
        if (this.#active === at) this.#active = (at + 1) % length;
        if (signal.aborted || tries === length) throw error;
      }
    }
  }

  #send(method: string, target: URL, signal: AbortSignal, body?: Body): Promise<IncomingMessage> {
    const content = { 'Content-Type': 'application/octet-stream', 'Content-Length': body?.sizeBytes ?? 0 };
    const headers = { 'X-XSRF-HEADER': '""', ...(method === 'PUT' && content) };
    return new Promise((resolve, reject) => {
      const options = { method, headers, agent: this.#agent, signal };
      const request = this.#transport.request(target, options, resolve).on('error', reject);
      if (body) pipeline(Readable.from(body.pieces, { objectMode: false }), request).catch(reject);
      else request.end();
    });
  }

  async #checked(response: IncomingMessage, token: string | undefined): Promise<IncomingMessage | undefined> {
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    type Failure = { RemoteException: { exception?: string; message?: string } };
    const { exception = '', message } = parseObject<Failure>(await readResponse(response))?.RemoteException ?? {};
    if (exception === 'FileNotFoundException') return undefined;
    let text = `${status} ${exception}: ${String(message ?? NOT_WEBHDFS).split('\n')[0]}`;
    if (token) text = text.replaceAll(token, '[hidden]');
    const isStandby = NOT_ACTIVE.test(text);
    const isBadToken = token !== undefined && !isStandby && (status === 401 || BAD_TOKEN.test(text));
    if (isBadToken) text += `. ${TOKEN_ADVICE}`;
    if (isStandby && this.#addresses.length === 1)
      text += '. Give every name node in klamm.remote.url, as nn1:9870,nn2:9870';
    const isRenewed = isBadToken && token !== this.#token();
    throw statusRejection(
      text,
      status,
      response.headers,
      isStandby || isRenewed || TRANSIENT_EXCEPTIONS.has(exception),
    );
  }
}

/** It sorts before the names of other temporary files, so a listing has it right after its key. */
const DISPLACED = '.-old.';
/** Each further try was overtaken by another writer of the same key. */
const MAX_TRIES = 8;
/** HDFS would let every user read the records. */
const PERMISSION = '640';

interface FileStatus {
  pathSuffix: string;
  type: string;
  length: number;
  modificationTime: number;
}

interface JsonResponse {
  boolean: boolean;
  FileStatus: FileStatus;
  DirectoryListing: { partialListing?: { FileStatuses?: { FileStatus?: FileStatus[] } }; remainingEntries?: number };
}

const notWebHdfs = (): StoreRejection => new StoreRejection(NOT_WEBHDFS, false);

/** WebHDFS, as name nodes and HttpFS serve it. */
export function webHdfsStore(config: StoreConfig, random: Random): ObjectStore {
  const nameNodes = new NameNodes(config);
  const temporaryName = (start: string): string => `${start}${random.bytes(4).toString('hex')}.tmp`;

  /** Undefined for a path that does not exist. An empty body gives an empty object. */
  async function ask(...request: Parameters<NameNodes['call']>): Promise<Partial<JsonResponse> | undefined> {
    const response = await nameNodes.call(...request);
    if (!response) return undefined;
    const parsed = parseObject<JsonResponse>((await readResponse(response)) || '{}');
    if (!parsed) throw notWebHdfs();
    return parsed;
  }

  async function sizeOf(key: string, signal: AbortSignal): Promise<number | undefined> {
    const response = await ask('GET', key, { op: 'GETFILESTATUS' }, signal);
    if (response && typeof response.FileStatus?.length !== 'number') throw notWebHdfs();
    return response?.FileStatus?.length;
  }

  /** False if `from` is missing, or if `to` exists and the server does not overwrite. */
  async function rename(from: string, to: string, signal: AbortSignal): Promise<boolean> {
    const query = { op: 'RENAME', destination: decodeURIComponent(nameNodes.root) + to, renameoptions: 'OVERWRITE' };
    const response = await ask('PUT', from, query, signal);
    if (!response) return false;
    if (response.boolean !== undefined) return response.boolean === true;
    // A name node's success has no body, which any server could send.
    if ((await sizeOf(from, signal)) !== undefined) throw notWebHdfs();
    return true;
  }

  async function unlink(key: string, signal: AbortSignal): Promise<void> {
    const response = await ask('DELETE', key, { op: 'DELETE' }, signal);
    if (!response || response.boolean === true) return;
    if (response.boolean !== false) throw notWebHdfs();
    // False is for a missing file too.
    if ((await sizeOf(key, signal)) !== undefined) throw new StoreRejection('it kept the file', true);
  }

  /** In the order of their names. */
  async function* pagesOf(dir: string, startAfter: string, signal: AbortSignal): AsyncGenerator<FileStatus[]> {
    for (let after = startAfter; ; ) {
      const response = await ask('GET', dir, { op: 'LISTSTATUS_BATCH', ...(after && { startAfter: after }) }, signal);
      if (!response && after === startAfter) return;
      if (!response) throw new StoreRejection('a directory vanished during its listing', true);
      const { partialListing, remainingEntries } = response.DirectoryListing ?? {};
      const entries = partialListing?.FileStatuses?.FileStatus;
      if (!Array.isArray(entries) || remainingEntries === undefined) throw notWebHdfs();
      yield entries;
      if (remainingEntries === 0) return;
      const last = entries.at(-1)?.pathSuffix ?? after;
      if (last <= after) throw new StoreRejection('a listing broke off', false);
      after = last;
    }
  }

  /** The files that hold an object: the one under its own name first, and then the displaced, newest first. */
  async function filesOf(key: string, signal: AbortSignal): Promise<string[]> {
    const dir = key.slice(0, key.lastIndexOf('/') + 1);
    const name = key.slice(dir.length);
    const found: FileStatus[] = [];
    for await (const entries of pagesOf(dir, name.slice(0, -1), signal)) {
      found.push(...entries.filter(({ pathSuffix }) => pathSuffix === name || pathSuffix.startsWith(name + DISPLACED)));
      if ((entries.at(-1)?.pathSuffix ?? '') > `${name}${DISPLACED}~`) break;
    }
    const rankOf = (file: FileStatus): number => (file.pathSuffix === name ? Infinity : file.modificationTime);
    return found.sort((a, b) => rankOf(b) - rankOf(a)).map(({ pathSuffix }) => dir + pathSuffix);
  }

  async function open(key: string, range: Range | undefined, signal: AbortSignal) {
    const part = range && { offset: String(range.position), length: String(range.sizeBytes) };
    try {
      const response = await nameNodes.call('GET', key, { op: 'OPEN', ...part }, signal);
      if (!response) return undefined;
      if (response.headers['content-type']?.startsWith('application/octet-stream')) return lentPieces(response);
      response.destroy();
      throw notWebHdfs();
    } catch (error) {
      // An offset past the end is a plain IOException, as many passing faults are.
      const mayBeShort = range && error instanceof StoreRejection && error.retryAfterMs === 0;
      if (mayBeShort && ((await sizeOf(key, signal)) ?? Infinity) <= range.position) return Readable.from([]);
      throw error;
    }
  }

  return {
    async put(key, body, signal) {
      const temporary = temporaryName(`${key}.`);
      await ask('PUT', temporary, { op: 'CREATE', permission: PERMISSION }, signal, body);
      if ((await sizeOf(temporary, signal)) !== body.sizeBytes) throw new StoreRejection('it kept only a part', true);
      const displaced: string[] = [];
      for (let tries = 1; !(await rename(temporary, key, signal)); tries++) {
        if ((await sizeOf(temporary, signal)) === undefined) throw new StoreRejection('the file vanished', true);
        if (tries === MAX_TRIES) throw new StoreRejection('it does not rename the file', true);
        const aside = temporaryName(key + DISPLACED);
        if (await rename(key, aside, signal)) displaced.push(aside);
      }
      for (const aside of displaced) await unlink(aside, signal);
    },

    async get(key, range, signal) {
      for (let tries = 1, file: string | undefined = key; file !== undefined; tries++) {
        const pieces = await open(file, range, signal);
        if (pieces) return pieces;
        if (tries === MAX_TRIES) throw new StoreRejection('it lists a file that it does not open', true);
        [file] = await filesOf(key, signal);
      }
      return undefined;
    },

    async *list(dir, signal) {
      // For each object, whether it is there under its own name.
      const listed = new Map<string, boolean>();
      for await (const entries of pagesOf(dir, '', signal)) {
        const page: Listing = { objects: [], dirs: [] };
        for (const { pathSuffix, type, length: sizeBytes, modificationTime: modifiedMs } of entries) {
          if (type === 'DIRECTORY') page.dirs.push(pathSuffix);
          if (type !== 'FILE') continue;
          const [name = pathSuffix] = pathSuffix.endsWith('.tmp') ? pathSuffix.split(DISPLACED) : [];
          if (!listed.has(name)) {
            listed.set(name, name === pathSuffix);
            page.objects.push({ name, sizeBytes, modifiedMs });
          } else if (listed.get(name)) page.objects.push({ name: pathSuffix, sizeBytes, modifiedMs });
        }
        yield page;
      }
    },

    async remove(key, signal) {
      // A displaced file would take the place of its key, so it goes first.
      for (const file of (await filesOf(key, signal)).reverse()) await unlink(file, signal);
    },

    async removeDir(dir, signal) {
      await unlink(dir, signal).catch((error: Error) => {
        if (!/PathIsNotEmptyDirectoryException|is non empty/.test(error.message)) throw error;
      });
    },

    close: () => nameNodes.close(),
  };
}
