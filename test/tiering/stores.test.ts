// The directory store, and how S3's takes answers that a healthy server does not give. The interop tests have real
// servers.

import { mkdirSync } from 'node:fs';
import type { RequestListener, ServerResponse } from 'node:http';
import { pathToFileURL } from 'node:url';
import { describe, expect, test, vi } from 'vitest';
import { systemClock } from '../../src/platform/time/clock.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjectStore } from '../support/memory-object-store.ts';
import { S3_KEYS } from '../support/stores.ts';
import { until } from '../support/until.ts';
import { serve } from './mock-hdfs.ts';
import { bodyOf, linkTo, signal, testStoreContract } from './store-contract.ts';

describe('a directory', () => {
  const root = temporaryDir();
  testStoreContract((place) => {
    mkdirSync(`${root}/${decodeURIComponent(place)}`);
    return { 'klamm.remote.url': `${pathToFileURL(root)}/${place}` };
  }, 10);

  test('is not taken for empty while it is not mounted', async () => {
    const link = linkTo({ 'klamm.remote.url': `${pathToFileURL(root)}/unmounted` });
    for (const attempt of [() => link.list('c/', signal), () => link.put('c/a', bodyOf(Buffer.from('a')), signal)]) {
      await expect(attempt()).rejects.toThrow('no such directory');
    }
  });
});

describe('the bucket in memory', () => {
  const CONFIGS = { 'klamm.remote.url': 'file:///unused', 'klamm.remote.timeout.ms': 1000 };
  const shared = new MemoryObjectStore(systemClock);
  testStoreContract(
    () => CONFIGS,
    10,
    (place) => shared.connect(`${place}/`),
  );

  test.each([
    ['failed', false, false, 'does not answer'],
    ['lost', true, true, 'does not answer'],
    ['late', false, true, 'does not answer'],
    ['hung', false, false, 'nothing moved for 1000 ms'],
  ] as const)('fails a write that is %s', async (fault, isStored, isStoredLater, message) => {
    const clock = new ManualClock();
    const store = new MemoryObjectStore(clock);
    const bucket = Object.assign(store.connect(), { fault: () => fault, delayMs: () => 5 });
    const outcome = linkTo(CONFIGS, clock, bucket)
      .put('a', bodyOf(Buffer.from('a')), signal)
      .catch(String);
    await clock.advance(5000);
    expect([await outcome, store.objects.has('a')]).toEqual([expect.stringContaining(message), isStored]);
    bucket.release();
    expect(store.objects.has('a')).toBe(isStoredLater);
  });
});

async function s3With(response: RequestListener, settings = {}) {
  return linkTo({
    'klamm.remote.url': 's3://b/p',
    'klamm.remote.endpoint': `http://${await serve(response)}`,
    ...S3_KEYS,
    ...settings,
  });
}

const ETAG = { etag: '"e"' };
const sendRange = (response: ServerResponse, range: string, body = 'x') =>
  response.writeHead(206, { ...ETAG, 'content-range': `${range.replace('=', ' ')}/99` }).end(body);
const s3Error = (code: string, message = 'no') => `<Error><Code>${code}</Code><Message>${message}</Message></Error>`;

describe('S3', () => {
  test('sends the whole body again after SlowDown', async () => {
    const bodies: string[] = [];
    const link = await s3With(async (request, response) => {
      const isFirst = bodies.push(Buffer.concat(await request.toArray()).toString()) === 1;
      response.writeHead(isFirst ? 503 : 200, ETAG).end(isFirst ? s3Error('SlowDown') : '');
    });
    await link.put('a', bodyOf(Buffer.from('body')), signal);
    expect(bodies).toEqual(['body', 'body']);
  });

  test('does not repeat what is rejected, and hides a secret that the rejection quotes', async () => {
    let requests = 0;
    const link = await s3With((_, response) => {
      requests++;
      response.writeHead(403).end(s3Error('AccessDenied', `not ${S3_KEYS['klamm.remote.secret.access.key']}`));
    });
    await expect(link.list('c/', signal)).rejects.toThrow(
      's3://b/p failed to list c/: 403 AccessDenied: not [hidden]. The key needs',
    );
    expect(requests).toBe(1);
  });

  test("signs for the bucket's own region once it has been told it", async () => {
    const link = await s3With(({ headers }, response) => {
      if (headers.authorization?.includes('/eu-north-1/')) response.writeHead(200, ETAG).end('here');
      else response.writeHead(301, { 'x-amz-bucket-region': 'eu-north-1' }).end(s3Error('PermanentRedirect'));
    });
    expect(String(await link.get('a', undefined, signal))).toBe('here');
  });

  test("uses one signature for an object's ranges, until it is rejected", async () => {
    const seen: string[] = [];
    const signatures: string[] = [];
    const link = await s3With(({ headers: { authorization = '', range } }, response) => {
      if (!signatures.includes(authorization)) signatures.push(authorization);
      const isExpired = range === 'bytes=2-2' && signatures.length === 1;
      seen.push(`${range} ${signatures.indexOf(authorization)}`);
      if (isExpired) response.writeHead(400).end(s3Error('ExpiredToken'));
      else sendRange(response, range);
    });
    for (const position of [0, 1, 2, 3])
      expect(String(await link.get('a', { position, sizeBytes: 1 }, signal))).toBe('x');
    expect(seen).toEqual(['bytes=0-0 0', 'bytes=1-1 0', 'bytes=2-2 0', 'bytes=2-2 1', 'bytes=3-3 1']);
    expect(signatures.join()).not.toContain('range');
  });

  test('does not take a page, or other bytes, for a range under a signature that it has used', async () => {
    let respond = (response: ServerResponse) => sendRange(response, 'bytes=0-0');
    const link = await s3With((_, response) => respond(response));
    await link.get('a', { position: 0, sizeBytes: 1 }, signal);
    await expect(link.get('a', { position: 1, sizeBytes: 1 }, signal)).rejects.toThrow('is not a response of S3');
    await link.get('a', { position: 0, sizeBytes: 1 }, signal);
    respond = (response) => response.writeHead(206).end('<');
    await expect(link.get('a', { position: 0, sizeBytes: 1 }, signal)).rejects.toThrow('is not a response of S3');
  });

  test.each([
    ['an endpoint that names the bucket', s3Error('NoSuchKey')],
    ['another kind of server', '<html><p>Not found</html>'],
  ])('does not take the 404 of %s for an empty listing', async (_, body) => {
    const link = await s3With((_, response) => response.writeHead(404).end(body));
    await expect(link.list('c/', signal)).rejects.toThrow('failed to list c/: 404');
  });

  test.each([
    ['seconds', { 'retry-after': '2' }, 2000],
    ['a date', { date: 'Fri, 01 Jan 2021 00:00:00 GMT', 'retry-after': 'Fri, 01 Jan 2021 00:00:05 GMT' }, 5000],
    ['more than its limit', { 'retry-after': '86400' }, 60_000],
  ])('sends nothing for as long as Retry-After says in %s', async (_, headers, pauseMs) => {
    const clock = new ManualClock();
    const times: number[] = [];
    const address = await serve((request, response) => {
      if (times.push(clock.monotonicMs()) === 2) response.writeHead(503, headers).end(s3Error('SlowDown'));
      else sendRange(response, request.headers.range);
    });
    const settings = { 'klamm.remote.url': 's3://b/p', 'klamm.remote.endpoint': `http://${address}`, ...S3_KEYS };
    const delays = vi.spyOn(clock, 'after');
    const link = linkTo(settings, clock);
    const read = (key: string) => link.get(key, { position: 0, sizeBytes: 1 }, signal);
    await read('a');
    const reads = [read('a')];
    await until('the wait before the next try', () => delays.mock.calls.some(([delayMs]) => delayMs < 1000));
    reads.push(read('b'));
    await clock.advance(pauseMs);
    await Promise.all(reads);
    expect(times.map((timeMs) => timeMs - times[0])).toEqual([0, 0, pauseMs, pauseMs]);
  });

  test('rejects a listing that is cut short with no way to go on', async () => {
    const link = await s3With((_, response) =>
      response.end('<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>'),
    );
    await expect(link.list('c/', signal)).rejects.toThrow('broke off');
  });

  test('rejects more than the range that it asked for', async () => {
    const link = await s3With(({ headers }, response) => sendRange(response, headers.range, 'the whole object'));
    await expect(link.get('a', { position: 4, sizeBytes: 5 }, signal)).rejects.toThrow('sent too much');
  });

  test.each(['its response', 'the rest of a body'])('gives up on a server that withholds %s', async (what) => {
    const answer = (_, response) =>
      what === 'its response' || response.writeHead(200, { ...ETAG, 'content-length': 9 }).write('some');
    const link = await s3With(answer, { 'klamm.remote.timeout.ms': 300 });
    await expect(link.get('a', undefined, signal)).rejects.toThrow('nothing moved for 300 ms');
  });

  test("sends GCS none of Amazon's extras, and takes its 404 for a deletion as success", async () => {
    const seen: string[] = [];
    const answer = ({ method, url, headers }, response) => {
      if (url.includes('versions'))
        return response.end('<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>');
      seen.push(
        `${method} ${url} ${Object.keys(headers).filter((name) => /checksum|trailer|encoding/.test(name))}`.trim(),
      );
      response.writeHead(method === 'DELETE' ? 404 : 200, ETAG).end(method === 'DELETE' ? s3Error('NoSuchKey') : '');
    };
    const link = await s3With(answer, { 'klamm.remote.url': 'gs://b/p' });
    await link.put('a', bodyOf(Buffer.from('a')), signal);
    await link.get('a', undefined, signal);
    await link.remove('a', signal);
    expect(seen).toEqual(['PUT /b/p/a', 'GET /b/p/a', 'DELETE /b/p/a']);
  });
});

describe.each(['s3', 'gs'])('%s:// behind a server that says 200 to everything', (scheme) => {
  const page = '<!DOCTYPE html><html><body>Sign in</body></html>';

  test.each([
    ['no body', {}, ''],
    ['a page', {}, page],
    ['a page from a file', { 'content-type': 'text/html', ...ETAG }, page],
    ['half a listing', {}, '<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>p/c/a</Key></Contents>'],
  ])('takes %s for no success', async (_, headers, body) => {
    const link = await s3With((_, response) => response.writeHead(200, headers).end(body), {
      'klamm.remote.url': `${scheme}://b/p`,
    });
    const outcomes = await Promise.allSettled([
      link.list('c/', signal),
      link.listVersions('c/', undefined, signal),
      link.put('a', bodyOf(Buffer.from('a')), signal),
      link.remove('a', signal),
      link.get('a', undefined, signal),
      link.get('a', { position: 0, sizeBytes: 999 }, signal),
    ]);
    const rejected = { reason: { message: expect.stringContaining('is not a response of S3') } };
    expect(outcomes).toMatchObject(outcomes.map(() => rejected));
  });
});
