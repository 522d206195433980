// An identity provider on loopback: a key set, and a token endpoint for the client credentials grant. It signs with
// Node's own functions, so that the broker's library is not checked against itself.
import { generateKeyPairSync, sign } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { HOST } from '../support/broker-process.ts';
import type { Identity } from '../support/certificates.ts';

export const OAUTH_PACKAGE = 'org.apache.kafka.common.security.oauthbearer';
export const OAUTH_MODULE = `${OAUTH_PACKAGE}.OAuthBearerLoginModule required`;
export const CLIENT_SECRET = 'hunter2';

let keyCount = 0;

export function newSigner(alg: 'RS256' | 'ES256' = 'ES256') {
  const { publicKey, privateKey } =
    alg === 'RS256'
      ? generateKeyPairSync('rsa', { modulusLength: 2048 })
      : generateKeyPairSync('ec', { namedCurve: 'P-256' });
  return { privateKey, jwk: { ...publicKey.export({ format: 'jwk' }), kid: `k${keyCount++}`, alg, use: 'sig' } };
}

export const encoded = (part: object) => Buffer.from(JSON.stringify(part)).toString('base64url');
export const inSeconds = (seconds: number) => Math.floor(Date.now() / 1000) + seconds;

export async function startProvider(identity?: Identity) {
  const serve: RequestListener = async (request, response) => {
    const reply = (status: number, body: object) => void response.writeHead(status).end(JSON.stringify(body));
    if (request.url === '/keys') provider.fetchCount++;
    if (provider.isDown) return reply(503, {});
    if (request.url === '/keys') return reply(200, provider.keySet());
    if (request.url !== '/token') return reply(200, { jwks_uri: `${url}/keys` });
    const form = new URLSearchParams(await text(request));
    const [sub, secret] = atob(request.headers.authorization?.slice('Basic '.length) ?? '').split(':');
    if (secret !== CLIENT_SECRET || form.get('grant_type') !== 'client_credentials') {
      return reply(401, { error: 'invalid_client', error_description: `${secret} is wrong` });
    }
    provider.tokenCount++;
    reply(200, { access_token: provider.token({ sub, scope: form.get('scope') ?? undefined }), token_type: 'Bearer' });
  };
  const server = identity
    ? createSecureServer({ key: identity.key, cert: identity.certificate }, serve)
    : createServer(serve);
  await once(server.listen(0, HOST), 'listening');
  const url = `${identity ? 'https' : 'http'}://${HOST}:${(server.address() as AddressInfo).port}`;
  const provider = {
    url,
    /** The first signs. */
    signers: [newSigner('RS256'), newSigner()],
    lifetimeSeconds: 3600,
    isDown: false,
    fetchCount: 0,
    tokenCount: 0,
    settings: {
      'sasl.oauthbearer.jwks.endpoint.url': `${url}/keys`,
      'sasl.oauthbearer.expected.audience': 'kafka,events',
      'sasl.oauthbearer.expected.issuer': 'https://issuer.test',
    },
    loginOf: (id: string, secret = CLIENT_SECRET) => ({
      'sasl.oauthbearer.token.endpoint.url': `${url}/token`,
      'sasl.oauthbearer.client.credentials.client.id': id,
      'sasl.oauthbearer.client.credentials.client.secret': secret,
    }),
    keySet: (): object => ({ keys: provider.signers.map(({ jwk }) => jwk) }),
    rotate: (): void => void provider.signers.unshift(newSigner()),
    token(claims: object = {}, header: object = {}, signer?: ReturnType<typeof newSigner>): string {
      const { jwk, privateKey: key } = signer ?? provider.signers[0];
      const times = { iat: inSeconds(0), exp: inSeconds(provider.lifetimeSeconds) };
      const payload = { sub: 'alice', aud: 'kafka', iss: 'https://issuer.test', ...times, ...claims };
      const signed = `${encoded({ alg: jwk.alg, kid: jwk.kid, ...header })}.${encoded(payload)}`;
      return `${signed}.${sign('sha256', Buffer.from(signed), { key, dsaEncoding: 'ieee-p1363' }).toString('base64url')}`;
    },
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
  return provider;
}

export type Provider = Awaited<ReturnType<typeof startProvider>>;
