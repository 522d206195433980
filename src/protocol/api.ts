import type { Decoded, Encodable, Layout } from './layout.ts';

/** A request type, with the versions that Kafka 4.4 serves. */
export interface Api {
  readonly key: number;
  readonly name: string;
  readonly minVersion: number;
  readonly maxVersion: number;
  /** Only Klamm serves this request, and ApiVersions does not list it. */
  readonly isOwn?: boolean;
  readonly request: Layout;
  readonly response: Layout;
}

/** A request as a broker decodes it. */
export type RequestOf<A extends Api> = Decoded<A['request']>;
/** A response as a broker encodes it. */
export type ResponseOf<A extends Api> = Encodable<A['response']>;

/** A request as a client encodes it. */
export type RequestBodyOf<A extends Api> = Encodable<A['request']>;
/** A response as a client decodes it. */
export type ResponseBodyOf<A extends Api> = Decoded<A['response']>;
