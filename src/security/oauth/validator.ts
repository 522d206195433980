import type { JWTPayload, JWTVerifyGetKey, JWTVerifyOptions } from 'jose';
import type { TokenRules } from '../../config/oauth-config.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { jose } from './endpoint.ts';
import { KeySet } from './key-set.ts';

/** A fault is for the broker's log, and repeats nothing of the token. */
export type TokenVerdict = { user: string; leftMs: number } | { fault: string };

const CLAIM_FAULTS: Readonly<Record<string, string>> = {
  aud: 'its aud is not in sasl.oauthbearer.expected.audience',
  iss: 'its iss is not sasl.oauthbearer.expected.issuer',
  exp: 'it has expired',
  nbf: 'it is not valid yet. Check the clocks',
};

function faultOf(error: unknown): string {
  const { errors } = jose();
  if (error instanceof errors.JWTClaimValidationFailed || error instanceof errors.JWTExpired) {
    return (error.reason === 'check_failed' && CLAIM_FAULTS[error.claim]) || `it has no valid claim ${error.claim}`;
  }
  if (error instanceof errors.JWKSNoMatchingKey) return 'its key is not in the key set';
  if (error instanceof errors.JWSSignatureVerificationFailed) return 'its signature is wrong';
  if (error instanceof errors.JOSENotSupported) return 'it is not signed with a public-key algorithm';
  if (error instanceof errors.JWSInvalid || error instanceof errors.JWTInvalid)
    return 'it is not a JWT of the kind expected';
  return 'its key in the key set cannot be used, such as RSA below 2,048 bits';
}

/** A token that names no key may fit several. */
async function verify(token: string, find: JWTVerifyGetKey, options: JWTVerifyOptions): Promise<JWTPayload> {
  const { jwtVerify, errors } = jose();
  try {
    return (await jwtVerify(token, find, options)).payload;
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    for await (const key of error) {
      try {
        return (await jwtVerify(token, key, options)).payload;
      } catch (cause) {
        if (!(cause instanceof errors.JWSSignatureVerificationFailed)) throw cause;
      }
    }
    throw new errors.JWSSignatureVerificationFailed();
  }
}

/** Checks the tokens that come to one listener. */
export class TokenValidator {
  /** Without keys, tokens are unsigned. */
  readonly keys: KeySet | undefined;
  readonly #rules: TokenRules;
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;

  constructor(rules: TokenRules, machine: Pick<Machine, 'clock' | 'logger'>) {
    this.keys = rules.jwks && new KeySet(rules.jwks, machine);
    this.#rules = rules;
    this.#machine = machine;
  }

  /** Throws if there are no keys yet. */
  async validate(token: string): Promise<TokenVerdict> {
    const { userClaim, scopeClaim, requiredScopes } = this.#rules;
    let claims: JWTPayload;
    try {
      claims = await this.#claimsOf(token);
    } catch (error) {
      if (error instanceof KlammError) throw error;
      return { fault: faultOf(error) };
    }
    const name = claims[userClaim];
    const user = typeof name === 'string' ? name.trim() : '';
    if (user === '') return { fault: `it has no user in the claim ${userClaim}` };
    const scope = claims[scopeClaim];
    const scopes = (Array.isArray(scope) ? scope : typeof scope === 'string' ? [scope] : []).map((each) =>
      String(each).trim(),
    );
    if (scopes.includes('') || new Set(scopes).size < scopes.length) {
      return { fault: `its claim ${scopeClaim} has an empty or a repeated scope` };
    }
    const granted = scopes.flatMap((each) => each.split(' '));
    if (!requiredScopes.every((each) => granted.includes(each))) return { fault: 'it lacks a required scope' };
    return { user, leftMs: Math.floor(Number(claims.exp) * 1000 - this.#machine.clock.wallMs()) };
  }

  async #claimsOf(token: string): Promise<JWTPayload> {
    const { UnsecuredJWT, decodeProtectedHeader, errors } = jose();
    const { audiences, issuer, clockSkewSeconds } = this.#rules;
    const options = (): JWTVerifyOptions => ({
      ...(audiences.length > 0 && { audience: [...audiences] }),
      ...(issuer !== undefined && { issuer }),
      requiredClaims: this.keys ? ['exp', 'iat'] : ['exp'],
      clockTolerance: clockSkewSeconds,
      currentDate: new Date(this.#machine.clock.wallMs()),
    });
    if (!this.keys) return UnsecuredJWT.decode(token, options()).payload;
    try {
      return await verify(token, await this.keys.current(), options());
    } catch (error) {
      const mayBeNewKey =
        error instanceof errors.JWKSNoMatchingKey ||
        (error instanceof errors.JWSSignatureVerificationFailed && decodeProtectedHeader(token).kid === undefined);
      if (!mayBeNewKey) throw error;
      await this.keys.refresh();
      return verify(token, await this.keys.current(), options());
    }
  }
}
