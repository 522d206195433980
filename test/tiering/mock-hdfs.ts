// WebHDFS in memory, as Hadoop 3.4's name node and its HttpFS gateway respond. The interop tests run the real ones.
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';

const PAGE_SIZE = 5;

/** On loopback, until the test ends. Gives its host and port. */
export async function serve(respond: RequestListener) {
  const server = createServer(respond);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => server.close().closeAllConnections());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export const remoteException = (exception: string, message = exception) =>
  JSON.stringify({ RemoteException: { exception, message } });

export class MockHdfs {
  readonly files = new Map<string, { bytes: Buffer; modificationTime: number }>();
  /** Comes before each operation. It may wait, or give a body to send in place of doing the operation. */
  before: (operation: string, path: string) => Promise<string | undefined> | string | undefined = () => undefined;
  readonly #isGateway: boolean;
  #nowMs = Date.now();

  constructor(kind: 'name node' | 'HttpFS') {
    this.#isGateway = kind === 'HttpFS';
  }

  #entriesOf(path: string) {
    const dir = path.replace(/\/?$/, '/');
    const names = [...this.files.keys()].flatMap((each) =>
      each.startsWith(dir) ? each.slice(dir.length).split('/')[0] : [],
    );
    return [...new Set(names)].sort().map((pathSuffix) => {
      const file = this.files.get(dir + pathSuffix);
      const { bytes = [], modificationTime = 0 } = file ?? {};
      return { pathSuffix, type: file ? 'FILE' : 'DIRECTORY', length: bytes.length, modificationTime };
    });
  }

  readonly respond: RequestListener = async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, 'http://127.0.0.1');
    const [path, operation] = [decodeURIComponent(pathname.slice('/webhdfs/v1'.length)), query.get('op')];
    if (operation === 'CREATE' && !query.has('data'))
      return response.writeHead(307, { location: `${request.url}&data=true` }).end();
    const pieces = await request.toArray().catch(() => undefined);
    const replaced = await this.before(operation, path);
    if (!pieces || replaced !== undefined) return response.end(replaced);
    const file = this.files.get(path);
    const json = (content: object) => response.end(JSON.stringify(content));
    const missing = () => response.writeHead(404).end(remoteException('FileNotFoundException'));
    switch (operation) {
      case 'CREATE':
        this.files.set(path, { bytes: Buffer.concat(pieces), modificationTime: this.#nowMs++ });
        return response.writeHead(201).end();
      case 'GETFILESTATUS':
        return file ? json({ FileStatus: { length: file.bytes.length } }) : missing();
      case 'OPEN': {
        if (!file) return missing();
        const start = Number(query.get('offset') ?? 0);
        if (start > file.bytes.length) return response.writeHead(403).end(remoteException('IOException'));
        const bytes = file.bytes.subarray(start, start + Number(query.get('length') ?? Infinity));
        return response.writeHead(200, { 'content-type': 'application/octet-stream' }).end(bytes);
      }
      case 'RENAME': {
        const destination = query.get('destination');
        if (this.#isGateway && (!file || this.files.has(destination))) return json({ boolean: false });
        if (!file) return missing();
        this.files.set(destination, file).delete(path);
        return this.#isGateway ? json({ boolean: true }) : response.end();
      }
      case 'DELETE':
        if (this.#entriesOf(path).length === 0) return json({ boolean: this.files.delete(path) });
        return response.writeHead(403).end(remoteException('PathIsNotEmptyDirectoryException'));
      default: {
        const all = this.#entriesOf(path);
        if (all.length === 0) return missing();
        const rest = all.filter(({ pathSuffix }) => pathSuffix > (query.get('startAfter') ?? ''));
        const partialListing = { FileStatuses: { FileStatus: rest.slice(0, PAGE_SIZE) } };
        return json({ DirectoryListing: { partialListing, remainingEntries: Math.max(0, rest.length - PAGE_SIZE) } });
      }
    }
  };
}
