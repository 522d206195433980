import type { Decoded, Encodable, Layout } from './layout.ts';

/** A request type, with the versions that Kafka 4.3 serves. */
export interface Api {
  readonly key: number;
  readonly name: string;
  readonly minVersion: number;
  readonly maxVersion: number;
  /** Only Klamm has it, and ApiVersions does not list it. */
  readonly isOwn?: boolean;
  readonly request: Layout;
  readonly response: Layout;
}

/** As a broker receives it. */
export type RequestOf<A extends Api> = Decoded<A['request']>;
/** As a broker gives it. */
export type ResponseOf<A extends Api> = Encodable<A['response']>;

/** As a client gives it. */
export type RequestBodyOf<A extends Api> = Encodable<A['request']>;
/** As a client receives it. */
export type ResponseBodyOf<A extends Api> = Decoded<A['response']>;
