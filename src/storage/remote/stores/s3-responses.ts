// The SDK takes any 2xx for success, and reads an HTML page or an empty body as a response with no fields. A proxy's
// login page would pass for an empty bucket, or for a finished upload. So each response is checked before it is parsed.
import { Readable } from 'node:stream';
import { readResponse, StoreRejection } from '../../../platform/stores/object-store.ts';

const NO_CONTENT = 204;
const PARTIAL_CONTENT = 206;
/** Marks the id of a version that GCS has listed in its own form. */
export const GENERATION = 'generation:';

type Headers = Readonly<Record<string, string | string[] | undefined>>;

export interface RawResponse {
  readonly statusCode: number;
  readonly headers: Headers;
  body: Readable;
}

function isObject(headers: Headers): boolean {
  return headers.etag !== undefined && !String(headers['content-type']).startsWith('text/html');
}

/** `range` is the request's Range header. */
export function isRangeResponse(status: number, headers: Headers, range: string): boolean {
  const start = range.slice('bytes='.length, range.indexOf('-') + 1);
  return (
    status === PARTIAL_CONTENT && isObject(headers) && String(headers['content-range']).startsWith(`bytes ${start}`)
  );
}

/** The end of the listing is checked too, since a truncated listing would still parse. */
function isListing(text: string): boolean {
  const root = /^\s*(?:<\?xml[^>]*>\s*)?<(List\w+)[\s>]/.exec(text)?.[1];
  return root !== undefined && text.trimEnd().endsWith(`</${root}>`) && text.includes('<IsTruncated>');
}

/** GCS calls versions generations. */
function withVersionIds(listing: string): string {
  if (!listing.includes('<Generation>') || listing.includes('<VersionId>')) return listing;
  return listing
    .replace(/<Generation>(\d+)<\/Generation>/g, `<VersionId>${GENERATION}$1</VersionId>`)
    .replace(
      /<NextGenerationMarker>(\d+)<\/NextGenerationMarker>/,
      `<NextVersionIdMarker>${GENERATION}$1</NextVersionIdMarker>`,
    )
    .replaceAll('NextMarker>', 'NextKeyMarker>');
}

async function isFromS3(command: string, response: RawResponse, range: string | undefined): Promise<boolean> {
  const { statusCode, headers } = response;
  if (command === 'GetObjectCommand') {
    // A server may send all of an object in place of a range, which is right only from its start.
    if (statusCode === 200) return isObject(headers) && (range === undefined || range.startsWith('bytes=0-'));
    return range !== undefined && isRangeResponse(statusCode, headers, range);
  }
  const text = await readResponse(response.body);
  response.body = Readable.from([Buffer.from(command === 'ListObjectVersionsCommand' ? withVersionIds(text) : text)]);
  if (command === 'PutObjectCommand') return statusCode === 200 && headers.etag !== undefined && text.trim() === '';
  return command === 'DeleteObjectCommand' ? statusCode === NO_CONTENT : isListing(text);
}

/** Throws if a response claims success and is not what S3 sends for the SDK's `command`. */
export async function expectFromS3(command: string, response: RawResponse, range: string | undefined): Promise<void> {
  if (response.statusCode >= 300 || (await isFromS3(command, response, range))) return;
  response.body.destroy();
  const advice = 'Check klamm.remote.endpoint, and any proxy on the way';
  throw new StoreRejection(`the server's ${response.statusCode} is not a response of S3. ${advice}`, false);
}
