import { mirrorRecord, mirrorsIn, type StoredMirror } from '../metadata/mirrors.ts';
import { KlammError } from '../platform/errors.ts';
import { inNameOrder } from '../platform/lists.ts';
import type { RequestOf } from '../protocol/api.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { CommitMirroredOffsets, PutMirror } from '../protocol/mirror-messages.ts';
import { isController, Mirror } from './mirror.ts';
import { commitMirrored } from './offsets.ts';
import type { MirrorParts, MirrorStatus } from './parts.ts';
import { Source } from './source.ts';
import { conflictOf } from './topics.ts';

const MAX_MIRRORS = 32;
/** Kafka reads no config value of more than 32,767 bytes. */
const MAX_STORED_BYTES = 32_000;
const NAME = /^[\w.-]{1,100}$/;
const MAX_NAMED_TOPICS = 10;

function invalid(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REQUEST, message);
}

/** The mirrors of one broker, kept in step with the metadata. A broker that has never had one does not load this. */
export class Mirrors {
  readonly #parts: MirrorParts;
  readonly #byName = new Map<string, Mirror>();
  readonly #closing = new Set<Promise<void>>();
  #isUpdatePlanned = false;
  #isClosed = false;

  constructor(parts: MirrorParts) {
    this.#parts = parts;
    const planUpdate = (): void => {
      if (this.#isUpdatePlanned) return;
      this.#isUpdatePlanned = true;
      queueMicrotask(() => this.#update());
    };
    parts.replicas.onUpdate(planUpdate);
    parts.replicas.onLeaderChange(planUpdate);
    this.#update();
  }

  get all(): Mirror[] {
    return [...this.#byName.values()].sort(inNameOrder);
  }

  #update(): void {
    this.#isUpdatePlanned = false;
    const stored = this.#isClosed ? new Map<string, string>() : mirrorsIn(this.#parts.controller.image);
    for (const [name, mirror] of this.#byName) {
      if (stored.get(name) === mirror.text) continue;
      this.#byName.delete(name);
      const closing = mirror.close().finally(() => this.#closing.delete(closing));
      this.#closing.add(closing);
    }
    for (const [name, text] of stored) {
      const mirror = this.#byName.get(name) ?? new Mirror(name, text, this.#parts);
      this.#byName.set(name, mirror);
      mirror.fetcher.update();
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#update();
    await Promise.all(this.#closing);
  }

  /** Only the controller has a mirror's whole state, and so only it serves the command. */
  expectController(): void {
    if (!isController(this.#parts)) throw new ApiError(ErrorCode.NOT_CONTROLLER, 'This broker is not the controller.');
  }

  find(name: string): Mirror {
    const mirror = this.#byName.get(name);
    if (mirror) return mirror;
    throw new ApiError(ErrorCode.RESOURCE_NOT_FOUND, 'There is no such mirror. `klamm mirror --describe` shows them.');
  }

  commit(request: RequestOf<typeof CommitMirroredOffsets>): Promise<void> {
    return commitMirrored(request, this.#parts);
  }

  /** Stores a mirror whose source responds, and makes its topics. */
  async put(request: RequestOf<typeof PutMirror>): Promise<MirrorStatus> {
    const { name, alters } = request;
    const { controller, machine, layers } = this.#parts;
    if (!NAME.test(name)) throw invalid("A mirror's name has 1 to 100 letters, digits, dots, dashes and underscores.");
    const [brokerId] = layers().earlierBrokerIds ?? [];
    if (brokerId !== undefined)
      throw invalid(
        `Broker ${brokerId} runs an earlier release, which would take writes to the copies. Upgrade it first.`,
      );
    const former = alters ? this.find(name).text : undefined;
    const expectUnchanged = (): void => {
      const stored = mirrorsIn(controller.image);
      if (stored.get(name) !== former) throw invalid(`The mirror ${name} exists. Use --alter, or another name.`);
      if (!alters && stored.size >= MAX_MIRRORS) throw invalid(`There can be at most ${MAX_MIRRORS} mirrors.`);
    };
    expectUnchanged();
    const before: Partial<StoredMirror> = JSON.parse(former ?? '{}');
    const wanted = {
      source: request.source ?? before.source ?? '',
      sourceClusterId: before.sourceClusterId ?? null,
      include: request.include ?? before.include ?? '.*',
      properties: request.properties?.map(({ name, value }) => [name, value] as const) ?? before.properties ?? [],
    };
    if (Buffer.byteLength(JSON.stringify(wanted)) > MAX_STORED_BYTES)
      throw invalid(
        `--include and --source-config have more than ${MAX_STORED_BYTES} bytes. Keep certificates in files.`,
      );
    const text = JSON.stringify({ ...wanted, sourceClusterId: await this.#probe(name, wanted) });
    await controller.change(() => {
      expectUnchanged();
      return { records: [mirrorRecord(name, text)], result: undefined };
    });
    machine.logger.info(`The mirror ${name} follows ${wanted.source}.`, { event: 'mirror-started' });
    this.#update();
    await this.find(name).sync();
    return this.find(name).describe();
  }

  /** Resolves to the source's cluster id. */
  async #probe(name: string, wanted: StoredMirror): Promise<string | null> {
    const { controller, machine, clusterId } = this.#parts;
    const source = new Source(name, wanted, machine);
    try {
      source.included([]);
      const topics = source.included(await source.describe());
      const cluster = await source.open();
      if (cluster.clusterId === clusterId) throw invalid(`${wanted.source} has this cluster's own id, ${clusterId}.`);
      const taken = topics.flatMap((topic) => (conflictOf(controller.image, name, topic.name) ? topic.name : []));
      if (taken.length === 0) return cluster.clusterId;
      const names = taken.slice(0, MAX_NAMED_TOPICS).join(', ') + (taken.length > MAX_NAMED_TOPICS ? ' and more' : '');
      throw invalid(`Both clusters have ${names}. Delete that here, or leave it out with --include.`);
    } catch (error) {
      throw error instanceof KlammError && !(error instanceof ApiError) ? invalid(error.message) : error;
    } finally {
      source.close();
    }
  }
}
