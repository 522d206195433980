// A bucket with versioning, in memory, as the XML APIs of S3 and GCS are documented. The interop tests have MinIO's.
import type { RequestListener } from 'node:http';
import { S3_KEYS } from '../support/stores.ts';
import { serve } from './mock-hdfs.ts';

const PAGE_SIZE = 4;
const PREFIX = 'p/';

interface Stored {
  readonly key: string;
  readonly id: number;
  /** Undefined for a delete marker. GCS has none, and never shows these. */
  readonly bytes: Buffer | undefined;
}

const tags = (fields: object) =>
  Object.entries(fields)
    .map(([name, value]) => `<${name}>${value}</${name}>`)
    .join('');
const timeOf = ({ id }: Stored) => new Date(id * 1000).toISOString();

export class MockBucket {
  mayListVersions = true;
  isLocked = (_key: string) => false;
  readonly #isGcs: boolean;
  /** The newest first. */
  #stored: Stored[] = [];
  #nextId = 1;

  constructor(scheme: 's3' | 'gs') {
    this.#isGcs = scheme === 'gs';
  }

  async start() {
    const url = `${this.#isGcs ? 'gs' : 's3'}://b/p`;
    return { 'klamm.remote.url': url, 'klamm.remote.endpoint': `http://${await serve(this.#respond)}`, ...S3_KEYS };
  }

  /** As another program would. Without a text it deletes. */
  write(key: string, content?: string | Buffer) {
    const bytes = content === undefined ? undefined : Buffer.from(content);
    this.#stored.unshift({ key, id: this.#nextId, bytes });
    return this.#nextId++;
  }

  #latest(key: string) {
    return this.#stored.find((each) => each.key === key);
  }

  get #shown() {
    const shown = this.#stored.filter(({ bytes }) => bytes || !this.#isGcs);
    return shown.sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key));
  }

  get #current() {
    return this.#shown.filter((each) => each.bytes && this.#latest(each.key) === each);
  }

  get currentKeys() {
    return this.#current.map(({ key }) => key);
  }

  /** One for each version that is not current, and with `withMarkers` for each delete marker. */
  oldKeys(withMarkers = false) {
    const current = new Set(this.#current);
    return this.#shown.filter((each) => !current.has(each) && (each.bytes || withMarkers)).map(({ key }) => key);
  }

  #listing(start: string) {
    const inside = this.#current.filter(({ key }) => key.startsWith(start));
    const dirs = new Set(inside.flatMap(({ key }) => /^[^/]*\//.exec(key.slice(start.length)) ?? []));
    const objects = inside.filter(({ key }) => !key.includes('/', start.length));
    return [
      tags({ IsTruncated: false }),
      ...objects.map((each) =>
        tags({
          Contents: tags({ Key: PREFIX + each.key, Size: each.bytes.length, LastModified: new Date().toISOString() }),
        }),
      ),
      ...[...dirs].map((name) => tags({ CommonPrefixes: tags({ Prefix: PREFIX + start + name }) })),
    ].join('');
  }

  #versions(start: string, query: URLSearchParams) {
    const [keyName, idName] = this.#isGcs ? ['marker', 'generation-marker'] : ['key-marker', 'version-id-marker'];
    const all = this.#shown.filter(({ key }) => key.startsWith(start));
    const at = all.findIndex(({ key, id }) => PREFIX + key === query.get(keyName) && String(id) === query.get(idName));
    const page = all.slice(at + 1, at + 1 + PAGE_SIZE);
    const [last, isTruncated] = [page.at(-1), at + 1 + PAGE_SIZE < all.length];
    const [id, nextKey, nextId] = this.#isGcs
      ? ['Generation', 'NextMarker', 'NextGenerationMarker']
      : ['VersionId', 'NextKeyMarker', 'NextVersionIdMarker'];
    const entries = page.map((each) => {
      const fields = {
        Key: PREFIX + each.key,
        [id]: each.id,
        IsLatest: this.#latest(each.key) === each,
        LastModified: timeOf(each),
      };
      return tags(
        each.bytes ? { Version: tags({ ...fields, Size: each.bytes.length }) } : { DeleteMarker: tags(fields) },
      );
    });
    return (
      tags({ IsTruncated: isTruncated, ...(isTruncated && { [nextKey]: PREFIX + last.key, [nextId]: last.id }) }) +
      entries.join('')
    );
  }

  readonly #respond: RequestListener = async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, 'http://127.0.0.1');
    const key = decodeURIComponent(pathname).slice(`/b/${PREFIX}`.length);
    const pieces = await request.toArray().catch(() => undefined);
    const fail = (status: number, Code: string) =>
      response.writeHead(status).end(tags({ Error: tags({ Code, Message: 'No' }) }));
    const versionHeader = (id: number) => ({ [this.#isGcs ? 'x-goog-generation' : 'x-amz-version-id']: id });
    const start = query.get('prefix')?.slice(PREFIX.length);
    const version = query.get(this.#isGcs ? 'generation' : 'versionId');
    if (!pieces) return;
    if (query.has('versions')) {
      if (!this.mayListVersions) return fail(403, 'AccessDenied');
      return response.end(
        tags({ [this.#isGcs ? 'ListBucketResult' : 'ListVersionsResult']: this.#versions(start, query) }),
      );
    }
    if (start !== undefined) return response.end(tags({ ListBucketResult: this.#listing(start) }));
    if (request.method === 'PUT')
      return response.writeHead(200, { etag: '"e"', ...versionHeader(this.write(key, Buffer.concat(pieces))) }).end();
    if (request.method === 'DELETE' && version === null)
      return response.writeHead(204, versionHeader(this.write(key))).end();
    if (request.method === 'DELETE') {
      const doomed = this.#stored.find((each) => each.key === key && String(each.id) === version);
      if (doomed?.bytes && this.isLocked(key)) return fail(403, 'AccessDenied');
      this.#stored = this.#stored.filter((each) => each !== doomed);
      return response.writeHead(204).end();
    }
    const bytes = this.#latest(key)?.bytes;
    if (!bytes) return fail(404, 'NoSuchKey');
    const [from, to] = request.headers.range?.match(/\d+/g).map(Number) ?? [];
    if (from === undefined) return response.writeHead(200, { etag: '"e"' }).end(bytes);
    response
      .writeHead(206, { etag: '"e"', 'content-range': `bytes ${from}-${to}/*` })
      .end(bytes.subarray(from, to + 1));
  };
}
