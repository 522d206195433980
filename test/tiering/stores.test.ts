// The folder store, and how the others take answers that a healthy server does not give. The interop tests have real servers.
import { mkdirSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { pathToFileURL } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { temporaryFolder } from '../support/leftovers.ts';
import { S3_KEYS } from '../support/stores.ts';
import { bodyOf, linkTo, signal, testStoreContract } from './store-contract.ts';

describe('a folder', () => {
  const root = temporaryFolder();
  testStoreContract((place) => {
    mkdirSync(`${root}/${decodeURIComponent(place)}`);
    return { 'klamm.remote.url': `${pathToFileURL(root)}/${place}` };
  }, 10);

  test('is not taken for empty while it is not mounted', async () => {
    const link = linkTo({ 'klamm.remote.url': `${pathToFileURL(root)}/unmounted` });
    for (const attempt of [() => link.list('c/', signal), () => link.put('c/a', bodyOf(Buffer.from('a')), signal)]) {
      await expect(attempt()).rejects.toThrow('no such folder');
    }
  });
});

async function serve(answer: RequestListener) {
  const server = createServer(answer);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => server.close().closeAllConnections());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function s3With(answer: RequestListener, settings = {}) {
  return linkTo({
    'klamm.remote.url': 's3://b/p',
    'klamm.remote.endpoint': `http://${await serve(answer)}`,
    ...S3_KEYS,
    ...settings,
  });
}

const s3Error = (code: string, message = 'no') => `<Error><Code>${code}</Code><Message>${message}</Message></Error>`;

describe('S3', () => {
  test('sends the whole body again after SlowDown', async () => {
    const bodies: string[] = [];
    const link = await s3With(async (request, response) => {
      const isFirst = bodies.push(Buffer.concat(await request.toArray()).toString()) === 1;
      response.writeHead(isFirst ? 503 : 200).end(isFirst ? s3Error('SlowDown') : '');
    });
    await link.put('a', bodyOf(Buffer.from('body')), signal);
    expect(bodies).toEqual(['body', 'body']);
  });

  test('does not repeat what is refused, and hides a secret that the refusal quotes', async () => {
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
      if (headers.authorization?.includes('/eu-north-1/')) response.end('here');
      else response.writeHead(301, { 'x-amz-bucket-region': 'eu-north-1' }).end(s3Error('PermanentRedirect'));
    });
    expect(String(await link.get('a', undefined, signal))).toBe('here');
  });

  test("uses one signature for an object's ranges, until it is refused", async () => {
    const seen: string[] = [];
    const signatures: string[] = [];
    const link = await s3With(({ headers: { authorization = '', range } }, response) => {
      if (!signatures.includes(authorization)) signatures.push(authorization);
      const isExpired = range === 'bytes=2-2' && signatures.length === 1;
      seen.push(`${range} ${signatures.indexOf(authorization)}`);
      response.writeHead(isExpired ? 400 : 206).end(isExpired ? s3Error('ExpiredToken') : 'x');
    });
    for (const position of [0, 1, 2, 3])
      expect(String(await link.get('a', { position, sizeBytes: 1 }, signal))).toBe('x');
    expect(seen).toEqual(['bytes=0-0 0', 'bytes=1-1 0', 'bytes=2-2 0', 'bytes=2-2 1', 'bytes=3-3 1']);
    expect(signatures.join()).not.toContain('range');
  });

  test('refuses a listing that is cut short with no way to go on', async () => {
    const link = await s3With((_, response) =>
      response.end('<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>'),
    );
    await expect(link.list('c/', signal)).rejects.toThrow('broke off');
  });

  test('refuses more than the range that it asked for', async () => {
    const link = await s3With((_, response) => response.end('the whole object'));
    await expect(link.get('a', { position: 4, sizeBytes: 5 }, signal)).rejects.toThrow('sent too much');
  });

  test.each(['its answer', 'the rest of a body'])('gives up on a server that withholds %s', async (what) => {
    const answer = (_, response) =>
      what === 'its answer' || response.writeHead(200, { 'content-length': 9 }).write('some');
    const link = await s3With(answer, { 'klamm.remote.timeout.ms': 300 });
    await expect(link.get('a', undefined, signal)).rejects.toThrow('nothing moved for 300 ms');
  });

  test("sends GCS none of Amazon's extras, and takes its 404 for a deletion as success", async () => {
    const seen: string[] = [];
    const answer = ({ method, url, headers }, response) => {
      seen.push(
        `${method} ${url} ${Object.keys(headers).filter((name) => /checksum|trailer|encoding/.test(name))}`.trim(),
      );
      response.writeHead(method === 'DELETE' ? 404 : 200).end(method === 'DELETE' ? s3Error('NoSuchKey') : '');
    };
    const link = await s3With(answer, { 'klamm.remote.url': 'gs://b/p' });
    await link.put('a', bodyOf(Buffer.from('a')), signal);
    await link.get('a', undefined, signal);
    await link.remove('a', signal);
    expect(seen).toEqual(['PUT /b/p/a', 'GET /b/p/a', 'DELETE /b/p/a']);
  });
});

describe('WebHDFS', () => {
  test('sends its token, and hides it in a refusal', async () => {
    const address = await serve(({ url }, response) => {
      response.writeHead(403).end(JSON.stringify({ RemoteException: { exception: 'InvalidToken', message: url } }));
    });
    const link = linkTo({ 'klamm.remote.url': `webhdfs://${address}/k`, 'klamm.remote.delegation.token': 'T0KEN' });
    await expect(link.remove('a', signal)).rejects.toThrow(
      '403 InvalidToken: /webhdfs/v1/k/a?op=DELETE&delegation=[hidden].',
    );
  });

  test.each([200, 404])('does not take the %i of another kind of server for an empty folder', async (status) => {
    const link = linkTo({
      'klamm.remote.url': `webhdfs://${await serve((_, response) => response.writeHead(status).end('<html>'))}/k`,
    });
    await expect(link.list('c/', signal)).rejects.toThrow('does not answer as WebHDFS does');
  });
});
