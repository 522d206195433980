// A segment is under 2 GiB and one PUT takes 5 GB, so nothing goes up in parts. That leaves no unfinished upload
// to pay for, and avoids what GCS and others do differently: multipart, bulk deletes and trailing checksums.

// A segment is under 2 GiB and one PUT takes 5 GB, so nothing goes up in parts. That leaves no unfinished upload
// to pay for, and avoids what GCS and others do differently: multipart, bulk deletes and trailing checksums.
import http, { type Agent, type ClientRequest, type IncomingMessage } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import type * as Sdk from '@aws-sdk/client-s3';
import type * as SdkConfig from '@smithy/core/config';
import { loadPackage } from '../../../platform/lazy.ts';
import {
  type ObjectStore,
  type StoreConfig,
  StoreRejection,
  statusRejection,
  type Versions,
} from '../../../platform/stores/object-store.ts';
import { leanAgent, leanGet, lentPieces } from './lean-http.ts';
import { expectFromS3, GENERATION, isRangeResponse, type RawResponse } from './s3-responses.ts';

const GCS_ENDPOINT = 'https://storage.googleapis.com';
/**
 * These errors have a status of 400 or 403, yet they are retriable. The SDK corrects its clock from the last of them.
 */
const TRANSIENT_CODES = new Set([
  'RequestTimeout',
  'BadDigest',
  'IncompleteBody',
  'ExpiredToken',
  'RequestTimeTooSkewed',
]);
/** After these errors the credentials are looked up again, since an agent may have renewed them. */
const STALE_CREDENTIALS =
  /^(ExpiredToken|InvalidToken|TokenRefreshRequired|InvalidAccessKeyId|InvalidTokenId|SignatureDoesNotMatch)$/;
/** A revoked session gets AccessDenied, but so does each request that lacks a right. */
const RENEW_WHEN_DENIED_MS = 60_000;
const ADVICE: Readonly<Record<string, string>> = {
  NoSuchBucket: 'Make the bucket, or correct klamm.remote.url',
  AccessDenied:
    'The key needs to list the bucket, and to get, put and delete under the prefix, and with versioning also to list and delete versions',
  InvalidAccessKeyId: 'Check the key',
  SignatureDoesNotMatch: "Check the key's secret",
  InvalidObjectState: 'A lifecycle rule has archived the object. Klamm needs a class that reads at once',
};

/**
 * Finds the region as the SDK does, except for the SDK's last resort, which is to ask the instance metadata service.
 */
function regionOfEnvironment(): Promise<string> {
  const { loadConfig, NODE_REGION_CONFIG_OPTIONS, NODE_REGION_CONFIG_FILE_OPTIONS } =
    loadPackage<typeof SdkConfig>('@smithy/core/config');
  const fallback = process.env.AWS_DEFAULT_REGION || 'us-east-1';
  return loadConfig({ ...NODE_REGION_CONFIG_OPTIONS, default: fallback }, NODE_REGION_CONFIG_FILE_OPTIONS)();
}

/** The SDK labels each request with a parameter that only Amazon knows, and GCS has its own names for versions. */
function adaptToGcs(query: Record<string, string | undefined>): void {
  delete query['x-id'];
  const rename = (from: string, to: string): void => {
    query[to] = query[from]?.replace(to.startsWith('generation') ? GENERATION : '', '');
    delete query[from];
  };
  if (query.versionId?.startsWith(GENERATION)) rename('versionId', 'generation');
  if (!query['version-id-marker']?.startsWith(GENERATION)) return;
  rename('version-id-marker', 'generation-marker');
  rename('key-marker', 'marker');
}

type Handler = NonNullable<Sdk.S3ClientConfig['requestHandler']>;

function clientOf(
  sdk: typeof Sdk,
  config: StoreConfig,
  region: string,
  requestHandler: Handler | undefined,
): Sdk.S3Client {
  const { scheme, accessKeyId, secretAccessKey } = config;
  const endpoint = config.endpoint ?? (scheme === 'gs' ? GCS_ENDPOINT : undefined);
  const client = new sdk.S3Client({
    region,
    ...(endpoint && { endpoint, forcePathStyle: true }),
    ...(requestHandler && { requestHandler }),
    // The SDK would keep the text of the credentials file for as long as the process lives.
    ...(accessKeyId && secretAccessKey ? { credentials: { accessKeyId, secretAccessKey } } : { ignoreCache: true }),
    // If the environment set this to `auto`, the SDK would ask the instance metadata service for the region.
    defaultsMode: 'legacy',
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    // The SDK cannot send a stream twice.
    maxAttempts: 1,
    logger: { debug() {}, info() {}, warn() {}, error() {} },
  });
  client.middlewareStack.add(
    (next, { commandName = '' }) =>
      async (call) => {
        const output = await next(call);
        await expectFromS3(commandName, output.response as RawResponse, (call.request as SignedRequest).headers.range);
        return output;
      },
    { step: 'deserialize', priority: 'low' },
  );
  if (scheme !== 'gs') return client;
  client.middlewareStack.add(
    (next) => (call) => {
      adaptToGcs((call.request as SignedRequest).query);
      return next(call);
    },
    { step: 'build' },
  );
  return client;
}

/** Opens S3, any server that speaks its protocol, or GCS through its XML API. */
export async function s3Store(config: StoreConfig): Promise<ObjectStore> {
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const sdk = loadPackage<typeof Sdk>('@aws-sdk/client-s3');
  const { host: Bucket, pathname } = new URL(config.url);
  const prefix = pathname.length > 1 ? `${decodeURIComponent(pathname.slice(1))}/` : '';
  let region = config.region ?? (config.scheme === 'gs' ? 'auto' : await regionOfEnvironment());
  const httpsAgent = config.endpoint?.startsWith('http:') ? undefined : proxyAgent();
  let client = clientOf(sdk, config, region, httpsAgent && { httpsAgent });
  let renewedMs = performance.now();
  const signedGets = new SignedGets(httpsAgent);
  /** GCS does not say whether a bucket keeps versions. */
  let areKept: Versions['areKept'] = config.scheme === 'gs' ? 'unknown' : 'no';

  /** The new client looks for credentials anew, and has the old one's connections. */
  function renewClient(): void {
    client = clientOf(sdk, config, region, client.config.requestHandler);
    renewedMs = performance.now();
  }

  function noteVersion(
    output: { VersionId?: string | undefined; DeleteMarker?: boolean | undefined } | undefined,
  ): void {
    if (output?.DeleteMarker || (output?.VersionId ?? 'null') !== 'null') areKept = 'yes';
  }

  async function remove(key: string, VersionId: string | undefined, abortSignal: AbortSignal): Promise<void> {
    const command = new sdk.DeleteObjectCommand({ Bucket, Key: prefix + key, VersionId });
    // Unlike S3, GCS says so if there was nothing to delete.
    noteVersion(await client.send(command, { abortSignal }).catch(unlessMissing));
  }

  /** Throws for a request that names no object, where "no such key" means that the endpoint is wrong. */
  function fail(error: unknown): never {
    unlessMissing(error);
    throw new StoreRejection(
      '404 NoSuchKey: the server takes the bucket for an object. Check klamm.remote.endpoint',
      false,
    );
  }

  /** Rethrows any error but that of a missing object. */
  function unlessMissing(error: unknown): undefined {
    if (error instanceof StoreRejection) throw error;
    if (error instanceof Error && error.name === 'CredentialsProviderError') {
      renewClient();
      const advice = 'Set klamm.remote.access.key.id and klamm.remote.secret.access.key, or the AWS_* variables';
      throw new StoreRejection(`no credentials were found. ${advice}`, false);
    }
    const { name, message, $metadata, $response } = error as Sdk.S3ServiceException;
    const status = $metadata?.httpStatusCode;
    if (status === undefined) throw error;
    if (name === 'NoSuchKey' || name === 'NoSuchVersion') return undefined;
    const home = $response?.headers['x-amz-bucket-region'];
    const hasMoved = home !== undefined && home !== region && status < 403;
    const isDenied = name === 'AccessDenied' && performance.now() - renewedMs > RENEW_WHEN_DENIED_MS;
    const isStale = config.accessKeyId === undefined && (STALE_CREDENTIALS.test(name) || isDenied);
    if (hasMoved) region = home;
    if (hasMoved || isStale) renewClient();
    const text = [`${status} ${name}: ${message.replace(/\.?(\n.*)?$/s, '')}`, ADVICE[name]].filter(Boolean).join('. ');
    throw statusRejection(text, status, $response?.headers ?? {}, hasMoved || isStale || TRANSIENT_CODES.has(name));
  }

  return {
    async put(key, { sizeBytes, md5, pieces }, signal) {
      // The SDK would wait for ever on a body that has failed.
      const failure = new AbortController();
      const Body = Readable.from(pieces, { objectMode: false }).on('error', (error) => failure.abort(error));
      const input = { Bucket, Key: prefix + key, Body, ContentLength: sizeBytes, ContentMD5: md5 };
      try {
        const abortSignal = AbortSignal.any([signal, failure.signal]);
        noteVersion(await client.send(new sdk.PutObjectCommand(input), { abortSignal }));
      } catch (error) {
        failure.signal.throwIfAborted();
        fail(error);
      } finally {
        Body.destroy();
      }
    },

    async get(key, range, abortSignal) {
      const command = new sdk.GetObjectCommand({ Bucket, Key: prefix + key });
      if (range) {
        const bytes = `bytes=${range.position}-${range.position + range.sizeBytes - 1}`;
        const repeated = await signedGets.repeat(key, bytes, abortSignal);
        if (repeated) return lentPieces(repeated);
        // This step comes after the signing.
        command.middlewareStack.add(
          (next) => (call) => {
            const request = call.request as SignedRequest;
            request.headers.range = bytes;
            signedGets.remember(key, request);
            return next(call);
          },
          { step: 'deserialize' },
        );
      }
      const response = await client.send(command, { abortSignal }).catch((error: Error) => {
        signedGets.forget(key);
        return error.name === 'InvalidRange' ? { Body: Readable.from([]) } : unlessMissing(error);
      });
      return response?.Body && lentPieces(response.Body as Readable);
    },

    async *list(dir, abortSignal) {
      const Prefix = prefix + dir;
      for (let token: string | undefined; ; ) {
        const command = new sdk.ListObjectsV2Command({ Bucket, Prefix, Delimiter: '/', ContinuationToken: token });
        const page = await client.send(command, { abortSignal }).catch(fail);
        yield {
          objects: (page.Contents ?? []).flatMap(({ Key = Prefix, Size = 0, LastModified }) => {
            const name = Key.slice(Prefix.length);
            // Web consoles make an empty object to stand for a directory.
            return name === '' ? [] : { name, sizeBytes: Size, modifiedMs: LastModified?.getTime() ?? Infinity };
          }),
          dirs: (page.CommonPrefixes ?? []).map((each) => each.Prefix?.slice(Prefix.length, -1) ?? ''),
        };
        if (!page.IsTruncated) return;
        // Part of a listing must never pass for all of it.
        if ((page.NextContinuationToken ?? token) === token) throw new StoreRejection('a listing broke off', false);
        token = page.NextContinuationToken;
      }
    },

    remove: (key, signal) => remove(key, undefined, signal),

    async removeDir() {},

    versions: {
      get areKept() {
        return areKept;
      },

      async list(start, from, abortSignal) {
        const markers = from && { KeyMarker: prefix + from.key, VersionIdMarker: from.id };
        const command = new sdk.ListObjectVersionsCommand({ Bucket, Prefix: prefix + start, ...markers });
        const page = await client.send(command, { abortSignal }).catch(fail);
        const toVersion = (entry: Sdk.ObjectVersion, isDeleteMarker: boolean) => {
          const { Key, VersionId: id, IsLatest, Size: sizeBytes = 0, LastModified } = entry;
          // A deletion without an id would take the object itself.
          if (!Key?.startsWith(prefix + start) || !id || IsLatest === undefined) {
            throw new StoreRejection('it does not list versions as S3 does', false);
          }
          const [modifiedMs, isCurrent] = [LastModified?.getTime() ?? 0, IsLatest && !isDeleteMarker];
          return { key: Key.slice(prefix.length), id, sizeBytes, modifiedMs, isDeleteMarker, isCurrent };
        };
        const versions = [
          ...(page.Versions ?? []).map((entry) => toVersion(entry, false)),
          ...(page.DeleteMarkers ?? []).map((entry) => toVersion(entry, true)),
        ];
        if (!page.IsTruncated) return { versions, next: undefined };
        const next = { key: page.NextKeyMarker?.slice(prefix.length) ?? '', id: page.NextVersionIdMarker || undefined };
        if (!next.key || (next.key === from?.key && next.id === from.id))
          throw new StoreRejection('a listing broke off', false);
        return { versions, next };
      },

      remove: ({ key, id }, signal) => remove(key, id, signal),
    },

    close() {
      client.destroy();
      signedGets.close();
    },
  };
}

interface Target {
  readonly host: string;
  readonly port: number;
}

/** The agent's `connect` may pass a request on by returning another agent. */
type TunnelAgent = new (
  proxy: URL,
  options: { keepAlive: boolean },
) => Agent & { connect(request: ClientRequest, target: Target): Promise<unknown> };

/**
 * Tunnels through HTTPS_PROXY, except to the hosts of NO_PROXY. Returns undefined if there is no proxy. Only TLS is
 * tunnelled, so a proxy never sees a record.
 */
function proxyAgent(): Agent | undefined {
  const address = process.env.https_proxy || process.env.HTTPS_PROXY;
  if (!address) return undefined;
  const proxy = URL.parse(address.includes('://') ? address : `http://${address}`);
  // The message does not repeat the address, since it may hold a password.
  if (!proxy || !/^https?:$/.test(proxy.protocol))
    throw new StoreRejection('HTTPS_PROXY must be like http://host:port', false);
  const { HttpsProxyAgent } = loadPackage<{ HttpsProxyAgent: TunnelAgent }>('https-proxy-agent');
  const { getProxyForUrl } = loadPackage<{ getProxyForUrl(url: string): string }>('proxy-from-env');
  const direct = new https.Agent({ keepAlive: true });

  class SelectiveAgent extends HttpsProxyAgent {
    override async connect(request: ClientRequest, target: Target): Promise<unknown> {
      const host = target.host.includes(':') ? `[${target.host}]` : target.host;
      return getProxyForUrl(`https://${host}:${target.port}`) ? super.connect(request, target) : direct;
    }

    override destroy(): void {
      super.destroy();
      direct.destroy();
    }
  }
  return new SelectiveAgent(proxy, { keepAlive: true });
}

/** S3 honours a signature for fifteen minutes. A key that has changed is noticed within this time. */
const REUSE_MS = 60_000;
const MAX_REQUESTS = 256;

/** A request as the SDK is about to send it. */
interface SignedRequest {
  readonly protocol: string;
  readonly hostname: string;
  readonly port?: number;
  readonly path: string;
  readonly query: Record<string, string>;
  readonly headers: Record<string, string>;
}

/**
 * Sends an object's GET again for another range, which the signature does not cover. A trip through the SDK costs as
 * much as downloading a chunk.
 */
class SignedGets {
  readonly #plain = leanAgent(http);
  readonly #secure: http.Agent;
  /** The oldest request comes first. */
  readonly #requests = new Map<string, SignedRequest & { signedAtMs: number }>();

  constructor(proxyAgent: http.Agent | undefined) {
    this.#secure = proxyAgent ?? leanAgent(https);
  }

  remember(key: string, request: SignedRequest): void {
    this.#requests.delete(key);
    this.#requests.set(key, { ...request, signedAtMs: performance.now() });
    const [oldest = key] = this.#requests.keys();
    if (this.#requests.size > MAX_REQUESTS) this.#requests.delete(oldest);
  }

  forget(key: string): void {
    this.#requests.delete(key);
  }

  /** Returns undefined if the request must go through the SDK, which also works out what an error response means. */
  async repeat(key: string, range: string, signal: AbortSignal): Promise<IncomingMessage | undefined> {
    const signed = this.#requests.get(key);
    if (!signed || performance.now() - signed.signedAtMs > REUSE_MS) return undefined;
    const [transport, agent] = signed.protocol === 'https:' ? [https, this.#secure] : [http, this.#plain];
    const query = new URLSearchParams(signed.query).toString();
    const path = query ? `${signed.path}?${query}` : signed.path;
    const host = signed.hostname.replace(/^\[(.*)\]$/, '$1');
    const options = { host, port: signed.port, path, headers: { ...signed.headers, range }, agent, signal };
    const response = await leanGet(transport, options);
    const { statusCode = 0, headers } = response;
    if (isRangeResponse(statusCode, headers, range)) return response;
    response.destroy();
    const rejection = statusRejection(`${statusCode}: the server asks for a pause`, statusCode, headers);
    if (rejection.retryAfterMs > 0) throw rejection;
    return undefined;
  }

  close(): void {
    this.#plain.destroy();
    this.#secure.destroy();
  }
}
