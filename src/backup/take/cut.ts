// A cut is the high watermarks of all partitions as they stood at one instant. All that any client had been told was
// committed lies below it, and so does everything that a committed record rests on: the records that a group has read,
// and those of a transaction that has been decided.
//
// One broker reads its own in one turn. Several are first all made to pause theirs, and then all to resume, so there is
// an instant at which each has the value that it gave. The metadata is read afterwards: a partition whose leader epoch
// is still the one that its broker gave can have had no other leader.

import { createHash } from 'node:crypto';
import { latestForgottenOrder } from '../../metadata/backup-places.ts';
import { type ErasureOrder, ErasureOrders, isErasureRecord } from '../../metadata/erasure-orders.ts';
import { MetadataImage } from '../../metadata/image.ts';
import { decodeRecord, OwnResourceType } from '../../metadata/records.ts';
import { KlammError } from '../../platform/errors.ts';
import { groupBy, maxOf } from '../../platform/lists.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { ResponseBodyOf } from '../../protocol/api.ts';
import { CutLogs, CutStep, ReadMetadata } from '../../protocol/backup-messages.ts';
import { keyOf, type Manifest } from '../format/manifest.ts';
import { ask, type BackupSource } from './source.ts';

const MAX_NAMED = 5;

export interface ClusterState extends Pick<Manifest, 'clusterId' | 'metadata' | 'policies'> {
  readonly image: MetadataImage;
  readonly orders: readonly ErasureOrder[];
}

type Led = ResponseBodyOf<typeof CutLogs>['partitions'][number];

export interface CutPartition extends Led {
  readonly topic: string;
  readonly leaderId: number;
  /** See `PartitionCopy`. */
  readonly erasures: string;
}

export interface Cut {
  readonly cutMs: number;
  readonly state: ClusterState;
  readonly partitions: readonly CutPartition[];
}

/** Another cut may do better. */
export const unsettled = (message: string): KlammError => new KlammError('KLAMM_CUT_LOST', message);

export async function readState(source: BackupSource, brokerId: number): Promise<ClusterState> {
  const { clusterId, records, policies } = await ask(source, brokerId, ReadMetadata, {});
  const [image, metadata] = [new MetadataImage(), [] as string[]];
  for (const bytes of records) {
    const record = decodeRecord(bytes);
    image.apply(record);
    const isOfReplicas =
      record.type === 'Config' && Object.values<number>(OwnResourceType).includes(record.resourceType);
    if (record.type !== 'Partition' && !isOfReplicas && !isErasureRecord(record))
      metadata.push(bytes.toString('base64'));
  }
  const byTopic = [...groupBy(policies, ({ topicId }) => topicId)].map(([topicId, own]) => {
    return [topicId, Object.fromEntries(own.map(({ name, value }) => [name, value]))];
  });
  const orders = [...new ErasureOrders(image).byId.values()];
  return { clusterId, metadata, policies: Object.fromEntries(byTopic), image, orders };
}

/** One backup's dealings with the brokers' holds. */
export class Cutter {
  readonly runId: Uuid;
  readonly #source: BackupSource;
  readonly #url: string;
  /** These brokers may have holds of this run. */
  readonly #holders = new Set<number>();
  readonly #renewing = new Set<number>();

  constructor(source: BackupSource, runId: Uuid, url: string) {
    this.runId = runId;
    this.#source = source;
    this.#url = url;
  }

  #step(brokerId: number, step: number, pauseMs = 0): Promise<ResponseBodyOf<typeof CutLogs>> {
    return ask(this.#source, brokerId, CutLogs, { runId: this.runId, url: this.#url, step, pauseMs });
  }

  /** Rejects with KLAMM_CUT_LOST, or with a broker's error, unless every partition is in the cut. */
  async take(before: ClusterState, pauseMs: number): Promise<Cut> {
    const all = [...before.image.topics.values()].flatMap(({ partitions }) => partitions);
    const brokerIds = [...new Set(all.map(({ leader }) => leader))].filter((id) => id >= 0);
    // A cluster without topics still tells its time, and keeps other backups away.
    if (brokerIds.length === 0) brokerIds.push(...(await this.#source.brokerIds()).slice(0, 1));
    for (const id of brokerIds) this.#holders.add(id);
    const onAll = (step: number, pauseMs?: number) => Promise.all(brokerIds.map((id) => this.#step(id, step, pauseMs)));
    const ledBy = (responses: ResponseBodyOf<typeof CutLogs>[]) =>
      responses.flatMap(({ partitions }, at) =>
        partitions.map((led) => ({ ...led, leaderId: brokerIds[at] as number })),
      );

    // No producer is made to wait for a cut that cannot succeed.
    const held = expectAll(before, ledBy(await onAll(CutStep.hold)));
    const pausing = brokerIds.map((id) => this.#step(id, CutStep.pause, brokerIds.length > 1 ? pauseMs : 0));
    await Promise.allSettled(pausing);
    await onAll(CutStep.resume);
    const paused = await Promise.all(pausing);

    const state = await readState(this.#source, brokerIds[0] as number);
    const sizes = new Map(held.map((each) => [keyOf(each), each.sizeBytes]));
    const partitions = expectAll(state, ledBy(paused)).map((each) => ({
      ...each,
      sizeBytes: sizes.get(keyOf(each)) ?? 0,
    }));
    return { cutMs: maxOf(paused, ({ wallMs }) => wallMs), state, partitions };
  }

  /** A failure shows at the next check of a partition. */
  renew(): void {
    for (const id of this.#holders) {
      if (this.#renewing.size === this.#renewing.add(id).size) continue;
      const done = (): void => void this.#renewing.delete(id);
      this.#step(id, CutStep.renew).then(done, done);
    }
  }

  /** Whether no other backup to this URL has begun since the cut, for which it would have replaced every hold. */
  isAlone(): Promise<boolean> {
    return Promise.any([...this.#holders].map((id) => this.#step(id, CutStep.renew))).then(
      () => true,
      () => false,
    );
  }

  /** A broker that does not hear of this ends the holds by itself. */
  async end(): Promise<void> {
    const ids = [...this.#holders];
    this.#holders.clear();
    await Promise.allSettled(ids.map((id) => this.#step(id, CutStep.end)));
  }
}

/** Gives every partition of the metadata, as its leader in the metadata's epoch has told it. */
function expectAll({ image, orders }: ClusterState, told: readonly (Led & { leaderId: number })[]): CutPartition[] {
  const byKey = new Map(told.map((each) => [`${keyOf(each)} ${each.leaderId} ${each.leaderEpoch}`, each]));
  const missing: string[] = [];
  const partitions = [...image.topics.values()].flatMap(({ name: topic, id: topicId, partitions }) => {
    const ids = [
      latestForgottenOrder(image) ?? [],
      orders.flatMap(({ id, ends }) => (ends.has(topicId) ? id : [])),
    ].flat();
    const erasures = ids.length > 0 ? createHash('sha256').update(ids.join()).digest('hex').slice(0, 16) : '';
    return partitions.flatMap(({ leader, leaderEpoch }, partition) => {
      const led = byKey.get(`${keyOf({ topicId, partition })} ${leader} ${leaderEpoch}`);
      if (!led) missing.push(`${topic}-${partition}`);
      return led ? { ...led, topic, erasures } : [];
    });
  });
  if (missing.length === 0) return partitions;
  const names =
    missing.slice(0, MAX_NAMED).join(', ') +
    (missing.length > MAX_NAMED ? ` and ${missing.length - MAX_NAMED} more` : '');
  throw unsettled(`No leader serves ${names}, or can tell how far it is committed. See klamm doctor.`);
}
