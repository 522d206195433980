import type { Mechanism } from './definitions/security.ts';

/** Where a key, its certificates and the trusted ones come from. A broker and a client name them alike. */
export interface StoreConfig {
  readonly keyStorePath: string | undefined;
  readonly keyStorePassword: string | undefined;
  readonly keyPassword: string | undefined;
  readonly keyPem: string | undefined;
  readonly chainPem: string | undefined;
  readonly trustStorePath: string | undefined;
  readonly trustStorePassword: string | undefined;
  readonly trustedPem: string | undefined;
}

export interface TlsConfig {
  readonly stores: StoreConfig;
  readonly clientAuth: 'required' | 'requested' | 'none';
  readonly protocols: readonly string[];
  readonly cipherSuites: readonly string[];
  readonly principalRules: string;
}

export interface SaslConfig {
  /** Each with how long a login lasts, or 0. */
  readonly mechanisms: ReadonlyMap<Mechanism, number>;
  /** Passwords by name. With none, PLAIN checks against the stored users. */
  readonly plainUsers: ReadonlyMap<string, string>;
  readonly requestMaxBytes: number;
}

export interface ListenerSecurity {
  readonly tls: TlsConfig | undefined;
  readonly sasl: SaslConfig | undefined;
}

export interface AuthorizerConfig {
  readonly superUsers: ReadonlySet<string>;
  readonly allowsIfNoAcl: boolean;
}

export interface SecurityConfig {
  readonly authorizer: AuthorizerConfig | undefined;
  readonly firstUser: { readonly name: string; readonly password: string } | undefined;
  readonly failureDelayMs: number;
  readonly authenticationTimeoutMs: number;
}
