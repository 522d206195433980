// The two requests of Confluent's REST API that reading needs. No error repeats a password.
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import type { DialTls } from '../platform/net/network.ts';
import { type Clock, sleep } from '../platform/time/clock.ts';
import { clientTlsOf, type Properties } from '../security/tls/client.ts';
import { requestUrl } from '../security/tls/http.ts';

const TIMEOUT_MS = 10_000;
const MAX_SCHEMA_BYTES = 8 * 1024 * 1024;
const MAX_REFERENCES = 200;
/** The waits before the second and the third round of the URLs. */
const RETRY_WAITS_MS = [200, 800];

export interface SchemaFiles {
  readonly type: string;
  readonly schema: string;
  /** The text of each schema that it refers to, by name. Each comes after those that it refers to itself. */
  readonly references: ReadonlyMap<string, string>;
}

interface SchemaResponse {
  schema?: unknown;
  schemaType?: unknown;
  references?: { name: string; subject: string; version: number }[];
  error_code?: unknown;
}

interface Server {
  readonly base: string;
  readonly tls: DialTls | undefined;
  readonly headers: Record<string, string>;
}

function badConfig(message: string): KlammError {
  return new KlammError('KLAMM_BAD_SETTING', message);
}

function userInfoIn({ username, password }: URL): string | undefined {
  try {
    return username === '' ? undefined : `${decodeURIComponent(username)}:${decodeURIComponent(password)}`;
  } catch {
    throw badConfig("The schema registry's URL has a stray % in its user or password. Write it as %25.");
  }
}

function serverAt(text: string, properties: Properties): Server {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.search || url.hash)
    throw badConfig("The schema registry's URL is not valid. Write it like http://localhost:8081.");
  const [given, token] = ['basic.auth.user.info', 'bearer.auth.token'].map((name) => properties.get(name)?.trim());
  if (token && !/^[!-~]+$/.test(token)) throw badConfig('bearer.auth.token has a character that no token has.');
  const userInfo = userInfoIn(url) ?? given;
  const authorization = userInfo ? `Basic ${Buffer.from(userInfo).toString('base64')}` : token && `Bearer ${token}`;
  return {
    base: url.origin + url.pathname.replace(/\/+$/, ''),
    tls: url.protocol === 'https:' ? clientTlsOf(properties) : undefined,
    headers: {
      accept: 'application/vnd.schemaregistry.v1+json, application/json',
      ...(authorization && { authorization }),
    },
  };
}

function parsed(text: string): SchemaResponse {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

type Answer = { found: (SchemaResponse & { schema: string }) | undefined } | { cause: string; isRetriable: boolean };

async function ask({ base, tls, headers }: Server, path: string): Promise<Answer> {
  try {
    const request = { tls, headers, timeoutMs: TIMEOUT_MS, maxBytes: MAX_SCHEMA_BYTES };
    const { status = 0, text } = await requestUrl(new URL(base + path), request);
    const final = (cause: string): Answer => ({ cause, isRetriable: false });
    if (text === undefined) return final(`sent more than ${MAX_SCHEMA_BYTES} bytes for ${path}`);
    const body = parsed(text);
    if (status === 200 && typeof body.schema === 'string') return { found: { ...body, schema: body.schema } };
    // A path that the server does not know has a 404 too, but none of the codes for a subject, version or schema.
    if (status === 404 && /^4040[1-3]$/.test(`${body.error_code}`)) return { found: undefined };
    if (status === 401 && !headers.authorization)
      return final('asks for a user and a password. Put them in the URL, or in basic.auth.user.info');
    if (status === 401 || status === 403) return final(`rejected the credentials for ${path}, with status ${status}`);
    if (status >= 500 || status === 429) return { cause: `responded with status ${status}`, isRetriable: true };
    const advice = 'Check the URL, which for Apicurio ends in /apis/ccompat/v6 or v7';
    return final(`responded to ${path} with status ${status} and no schema. ${advice}`);
  } catch (error) {
    const code = codeOf(error) ?? '';
    if (code === 'ABORT_ERR') return { cause: `did not respond within ${TIMEOUT_MS} ms`, isRetriable: false };
    const isTrust = /CERT|SIGNATURE/.test(code);
    const advice = isTrust ? '. Check ssl.truststore.location' : '';
    return { cause: `cannot be reached: ${messageOf(error) || code}${advice}`, isRetriable: !isTrust };
  }
}

export class RegistryClient {
  /** The server that responded last is first. */
  #servers: Server[];
  readonly #clock: Clock;

  constructor(urls: string, clock: Clock, properties: Properties) {
    this.#servers = urls.split(/,(?=\s*https?:)/i).map((text) => serverAt(text.trim(), properties));
    this.#clock = clock;
  }

  /** Gives undefined if there is no such schema. A fault of the schema itself is a plain error. */
  async readSchema(id: number): Promise<SchemaFiles | undefined> {
    const found = await this.#get(`/schemas/ids/${id}`);
    if (!found) return undefined;
    const type = `${found.schemaType ?? 'AVRO'}`;
    const [references, begun] = [new Map<string, string>(), new Set<string>()];
    const follow = async (from: SchemaResponse): Promise<void> => {
      for (const { name, subject, version } of from.references ?? []) {
        if (begun.has(name)) continue;
        if (begun.add(name).size > MAX_REFERENCES) throw new Error(`it has more than ${MAX_REFERENCES} references`);
        // A subject that was deleted softly still serves those that refer to it.
        const next = await this.#get(
          `/subjects/${encodeURIComponent(subject)}/versions/${Number(version)}?deleted=true`,
        );
        if (!next) throw new Error(`it refers to version ${version} of ${subject}, which the registry lacks`);
        await follow(next);
        references.set(name, next.schema);
      }
    };
    // JSON is read without its schema.
    if (type !== 'JSON') await follow(found);
    return { type, schema: found.schema, references };
  }

  async #get(path: string): Promise<(SchemaResponse & { schema: string }) | undefined> {
    for (let round = 0; ; round++) {
      const causes: string[] = [];
      let isRetriable = false;
      for (const server of this.#servers) {
        const answer = await ask(server, path);
        if ('found' in answer) {
          this.#servers = [server, ...this.#servers.filter((other) => other !== server)];
          return answer.found;
        }
        causes.push(`The schema registry at ${server.base} ${answer.cause}.`);
        isRetriable ||= answer.isRetriable;
      }
      const waitMs = RETRY_WAITS_MS[round];
      if (!isRetriable || waitMs === undefined) throw new KlammError('KLAMM_SCHEMA_REGISTRY', causes.join(' '));
      await sleep(this.#clock, waitMs);
    }
  }
}
