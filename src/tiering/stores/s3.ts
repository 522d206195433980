// A segment is under 2 GiB and one PUT takes 5 GB, so nothing goes up in parts. That leaves no unfinished upload
// to pay for, and avoids what GCS and others do differently: multipart, bulk deletes and trailing checksums.
import { Readable } from 'node:stream';
import type * as Sdk from '@aws-sdk/client-s3';
import type { StoreConfig } from '../../config/remote-config.ts';
import { loadPackage } from '../../platform/lazy.ts';
import { lentPieces } from './lean-http.ts';
import { SignedGets, type SignedRequest } from './signed-gets.ts';
import { isTransientStatus, type ObjectStore, StoreRefusal } from './store.ts';

const GCS_ENDPOINT = 'https://storage.googleapis.com';
/** These come with a status of 400 or 403, yet pass. The SDK corrects its clock from the last of them. */
const TRANSIENT_CODES = new Set([
  'RequestTimeout',
  'BadDigest',
  'IncompleteBody',
  'ExpiredToken',
  'RequestTimeTooSkewed',
]);
const ADVICE: Readonly<Record<string, string>> = {
  NoSuchBucket: 'Make the bucket, or correct klamm.remote.url',
  AccessDenied: 'The key needs to list the bucket, and to get, put and delete under the prefix',
  InvalidAccessKeyId: 'Check the key',
  SignatureDoesNotMatch: "Check the key's secret",
  InvalidObjectState: 'A lifecycle rule has archived the object. Klamm needs a class that reads at once',
};

function clientOf(sdk: typeof Sdk, config: StoreConfig, region: string | undefined): Sdk.S3Client {
  const { scheme, accessKeyId, secretAccessKey } = config;
  const endpoint = config.endpoint ?? (scheme === 'gs' ? GCS_ENDPOINT : undefined);
  const client = new sdk.S3Client({
    ...(region && { region }),
    ...(endpoint && { endpoint, forcePathStyle: true }),
    ...(accessKeyId && secretAccessKey && { credentials: { accessKeyId, secretAccessKey } }),
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    // The SDK cannot send a stream twice.
    maxAttempts: 1,
    logger: { debug() {}, info() {}, warn() {}, error() {} },
  });
  if (scheme !== 'gs') return client;
  // The SDK labels each request with a parameter that only Amazon knows.
  client.middlewareStack.add(
    (next) => (call) => {
      delete (call.request as { query: Record<string, unknown> }).query['x-id'];
      return next(call);
    },
    { step: 'build' },
  );
  return client;
}

/** S3, any server that speaks it, and GCS through its XML API. */
export async function s3Store(config: StoreConfig): Promise<ObjectStore> {
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const sdk = loadPackage<typeof Sdk>('@aws-sdk/client-s3');
  const { host: Bucket, pathname } = new URL(config.url);
  const prefix = pathname.length > 1 ? `${decodeURIComponent(pathname.slice(1))}/` : '';
  let client = clientOf(sdk, config, config.region ?? (config.scheme === 'gs' ? 'auto' : undefined));
  let region = await client.config.region().catch(() => undefined);
  if (region === undefined) {
    region = 'us-east-1';
    client = clientOf(sdk, config, region);
  }
  const signedGets = new SignedGets();

  /** Rethrows any error but that of a missing object. */
  function unlessMissing(error: unknown): undefined {
    if (error instanceof Error && error.name === 'CredentialsProviderError') {
      const advice = 'Set klamm.remote.access.key.id and klamm.remote.secret.access.key, or the AWS_* variables';
      throw new StoreRefusal(`no credentials were found. ${advice}`, false);
    }
    const { name, message, $metadata, $response } = error as Sdk.S3ServiceException;
    const status = $metadata?.httpStatusCode;
    if (status === undefined) throw error;
    if (name === 'NoSuchKey') return undefined;
    const home = $response?.headers['x-amz-bucket-region'];
    const hasMoved = home !== undefined && home !== region && status < 403;
    if (hasMoved) [region, client] = [home, clientOf(sdk, config, home)];
    const text = [`${status} ${name}: ${message.replace(/\.$/, '')}`, ADVICE[name]].filter(Boolean).join('. ');
    throw new StoreRefusal(text, hasMoved || isTransientStatus(status) || TRANSIENT_CODES.has(name));
  }

  return {
    async put(key, { sizeBytes, md5, pieces }, signal) {
      // The SDK would wait for ever on a body that has failed.
      const failure = new AbortController();
      const Body = Readable.from(pieces, { objectMode: false }).on('error', (error) => failure.abort(error));
      const input = { Bucket, Key: prefix + key, Body, ContentLength: sizeBytes, ContentMD5: md5 };
      try {
        await client.send(new sdk.PutObjectCommand(input), { abortSignal: AbortSignal.any([signal, failure.signal]) });
      } catch (error) {
        failure.signal.throwIfAborted();
        throw unlessMissing(error) ?? error;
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
      const answer = await client.send(command, { abortSignal }).catch((error: Error) => {
        signedGets.forget(key);
        return error.name === 'InvalidRange' ? { Body: Readable.from([]) } : unlessMissing(error);
      });
      return answer?.Body && lentPieces(answer.Body as Readable);
    },

    async *list(folder, abortSignal) {
      const Prefix = prefix + folder;
      for (let token: string | undefined; ; ) {
        const command = new sdk.ListObjectsV2Command({ Bucket, Prefix, Delimiter: '/', ContinuationToken: token });
        const page = await client.send(command, { abortSignal }).catch(unlessMissing);
        yield {
          objects: (page?.Contents ?? []).flatMap(({ Key = Prefix, Size = 0, LastModified }) => {
            const name = Key.slice(Prefix.length);
            // Web consoles make an empty object to stand for a folder.
            return name === '' ? [] : { name, sizeBytes: Size, modifiedMs: LastModified?.getTime() ?? Infinity };
          }),
          folders: (page?.CommonPrefixes ?? []).map((each) => each.Prefix?.slice(Prefix.length, -1) ?? ''),
        };
        if (!page?.IsTruncated) return;
        // Part of a listing must never pass for all of it.
        if ((page.NextContinuationToken ?? token) === token) throw new StoreRefusal('a listing broke off', false);
        token = page.NextContinuationToken;
      }
    },

    async remove(key, abortSignal) {
      // Unlike S3, GCS says so if there was nothing to delete.
      await client
        .send(new sdk.DeleteObjectCommand({ Bucket, Key: prefix + key }), { abortSignal })
        .catch(unlessMissing);
    },

    async removeFolder() {},

    close() {
      client.destroy();
      signedGets.close();
    },
  };
}
