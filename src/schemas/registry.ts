// Confluent's wire format is a zero byte, the schema's id in four bytes, and the payload.
import { isUtf8 } from 'node:buffer';
import { NotReady, whenReady } from '../platform/disk/not-ready.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import type { Clock } from '../platform/time/clock.ts';
import type { Properties } from '../security/tls/client.ts';
import { avroDecoder } from './avro.ts';
import { compactJson, type PayloadDecoder } from './json-text.ts';
import { protobufDecoder } from './protobuf.ts';
import { RegistryClient, type SchemaFiles } from './registry-client.ts';

const FRAME_BYTES = 5;
const MAX_CACHED_SCHEMAS = 1000;
const MAX_CACHED_CHARACTERS = 32 * 1024 * 1024;
/** A schema that was missing or unusable is asked for again after this long. */
const RETRY_AFTER_MS = 60_000;

/** `json` is one line, in which numbers may have more digits than `JSON.parse` keeps. `problem` is a clause. */
export type Decoded =
  | { readonly schemaId: number; readonly type: string; readonly json: string; readonly problem?: undefined }
  | { readonly schemaId: number; readonly json?: undefined; readonly problem: string };

type Entry = { characters: number } & ({ type: string; decode: PayloadDecoder } | { problem: string; untilMs: number });

function jsonDecoder(payload: Buffer): string {
  const text = payload.toString();
  try {
    if (isUtf8(payload) && JSON.parse(text) !== undefined) return compactJson(text);
  } catch {
    // The parser's own message would quote the record.
  }
  throw new Error('it is not JSON');
}

function decoderFor({ type, schema, references }: SchemaFiles): PayloadDecoder {
  if (type === 'AVRO') return avroDecoder([...new Set(references.values()), schema]);
  if (type === 'PROTOBUF') return protobufDecoder(schema, references);
  if (type === 'JSON') return jsonDecoder;
  throw new Error(`its type is ${type}`);
}

/** Decodes keys and values by the schemas that wrote them. It first asks the registry when a record needs it. */
export class SchemaRegistry {
  readonly #client: RegistryClient;
  readonly #clock: Clock;
  readonly #entries = new Map<number, Entry>();
  readonly #loading = new Map<number, Promise<void>>();
  #cachedCharacters = 0;

  /** `urls` has commas between. `properties` are `basic.auth.user.info`, `bearer.auth.token` and `ssl.*`. */
  constructor(urls: string, clock: Clock, properties: Properties = new Map()) {
    this.#client = new RegistryClient(urls, clock, properties);
    this.#clock = clock;
  }

  /** Gives undefined for bytes that are not framed. Throws KLAMM_SCHEMA_REGISTRY if the registry cannot be asked. */
  decode(bytes: Buffer): Promise<Decoded | undefined> {
    return whenReady(() => this.decodeNow(bytes));
  }

  /** The same, but it throws `NotReady` while a schema is fetched. */
  decodeNow(bytes: Buffer): Decoded | undefined {
    const schemaId = bytes.length >= FRAME_BYTES && bytes[0] === 0 ? bytes.readInt32BE(1) : 0;
    // Ids begin at 1, whereas most numbers of eight bytes begin with five zeros.
    if (schemaId <= 0) return undefined;
    const entry = this.#entries.get(schemaId);
    if (!entry || ('problem' in entry && this.#clock.monotonicMs() > entry.untilMs))
      throw new NotReady(this.#loadOnce(schemaId));
    if ('problem' in entry) return { schemaId, problem: entry.problem };
    try {
      return { schemaId, type: entry.type, json: entry.decode(bytes.subarray(FRAME_BYTES)) };
    } catch (error) {
      return { schemaId, problem: `it does not fit schema ${schemaId}: ${messageOf(error)}` };
    }
  }

  #loadOnce(schemaId: number): Promise<void> {
    const loading = this.#loading.get(schemaId) ?? this.#load(schemaId).finally(() => this.#loading.delete(schemaId));
    this.#loading.set(schemaId, loading);
    return loading;
  }

  async #load(schemaId: number): Promise<void> {
    const entry = await this.#fetch(schemaId);
    this.#forget(schemaId);
    for (const oldest of this.#entries.keys()) {
      if (this.#entries.size < MAX_CACHED_SCHEMAS && this.#cachedCharacters < MAX_CACHED_CHARACTERS) break;
      this.#forget(oldest);
    }
    this.#entries.set(schemaId, entry);
    this.#cachedCharacters += entry.characters;
  }

  #forget(schemaId: number): void {
    this.#cachedCharacters -= this.#entries.get(schemaId)?.characters ?? 0;
    this.#entries.delete(schemaId);
  }

  async #fetch(schemaId: number): Promise<Entry> {
    const unusable = (problem: string): Entry => ({
      characters: 0,
      problem: problem.slice(0, 300),
      untilMs: this.#clock.monotonicMs() + RETRY_AFTER_MS,
    });
    try {
      const files = await this.#client.readSchema(schemaId);
      if (!files) return unusable(`the registry has no schema ${schemaId}`);
      const characters = [files.schema, ...files.references.values()].reduce((sum, text) => sum + text.length, 0);
      return { characters, type: files.type, decode: decoderFor(files) };
    } catch (error) {
      if (error instanceof KlammError) throw error;
      return unusable(`schema ${schemaId} cannot be used: ${messageOf(error)}`);
    }
  }
}
