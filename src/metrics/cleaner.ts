import { isDeletionHeld } from '../config/deletion-hold.ts';
import { sumOf } from '../reports/view.ts';
import type { PassRecord, StoredLog } from '../storage/manager/stored-log.ts';
import { planCleaning } from '../storage/policy/cleaning.ts';
import { perDirectory } from './directories.ts';
import { type Collect, type Family, gauge, kafkaGauge, NO_LABELS, single } from './family.ts';
import { sizeOf } from './partitions.ts';
import type { Scrape } from './scrape.ts';

const MANAGER = 'kafka.log:type=LogCleanerManager,name=';
const CLEANER = 'kafka.log:type=LogCleaner,name=';

/** Undefined until the cleaner has had a look at the log: a scrape starts no inspection for it. */
function dirtyRatioOf({ servedLog: log, cleanerState, cleaningFailure }: StoredLog): number | undefined {
  if (!log?.config.compacts || cleaningFailure || log.segments.all.some(({ facts }) => !facts)) return undefined;
  return planCleaning(log.summarise(), log.config, cleanerState, log.context.clock.wallMs()).dirtyRatio;
}

async function maxDirtyPercent(scrape: Scrape): Promise<number> {
  const ratios = await scrape.map(scrape.broker.storage.logs, dirtyRatioOf);
  return Math.floor(100 * ratios.reduce((max, ratio) => Math.max(max, ratio), 0));
}

const isUncleanable = ({ cleaningFailure, servedLog }: StoredLog): boolean =>
  cleaningFailure !== undefined && servedLog?.config.compacts === true;

/** Those of the closed segments that the cleaner has not got through. */
function uncleanableBytes(stored: StoredLog): number {
  const log = stored.servedLog;
  if (!log || !isUncleanable(stored)) return 0;
  const { segments } = log;
  return sizeOf(log, segments.all.slice(segments.indexOf(stored.cleanerState.firstDirtyOffset ?? 0), -1));
}

function latestPass({ broker }: Scrape): PassRecord | undefined {
  let latest: PassRecord | undefined;
  for (const { lastPass } of broker.storage.logs) {
    if (lastPass && lastPass.endedAtMs > (latest?.endedAtMs ?? -Infinity)) latest = lastPass;
  }
  return latest;
}

function ofLatestPass(read: (pass: PassRecord) => number): Collect {
  return single((scrape) => {
    const pass = scrape.once(latestPass);
    return pass ? read(pass) : 0;
  });
}

const sinceLastLook: Collect = ({ broker: { storage, machine } }) => {
  const lookedAtMs = storage.activity.cleanerLookedAtMs;
  return lookedAtMs === undefined ? [] : [[NO_LABELS, Math.round(machine.clock.monotonicMs() - lookedAtMs)]];
};

// biome-ignore format: a table
export const CLEANER_FAMILIES: readonly Family[] = [
  kafkaGauge(`${MANAGER}max-dirty-percent`, 'The dirty ratio of the dirtiest log that can be cleaned.',
    single(maxDirtyPercent)),
  kafkaGauge(`${MANAGER}time-since-last-run-ms`, 'Since the cleaner last looked for work. Absent if it is turned off.',
    sinceLastLook),
  kafkaGauge(`${MANAGER}uncleanable-partitions-count`, 'Partitions whose latest cleaning failed. They are retried.',
    perDirectory(({ logs }) => [...logs].filter(isUncleanable).length)),
  kafkaGauge(`${MANAGER}uncleanable-bytes`, 'The dirty bytes of those partitions.',
    perDirectory(({ logs }) => sumOf([...logs], uncleanableBytes))),
  kafkaGauge(`${CLEANER}cleaner-recopy-percent`, 'The share of its bytes that the latest pass kept.',
    ofLatestPass(({ bytesBefore, bytesAfter }) => Math.floor((100 * bytesAfter) / Math.max(1, bytesBefore)))),
  kafkaGauge(`${CLEANER}max-buffer-utilization-percent`, "The share of its key map's room that the latest pass used.",
    ofLatestPass(({ mapShare }) => Math.floor(100 * mapShare))),
  kafkaGauge(`${CLEANER}max-clean-time-secs`, 'How long the latest pass took.',
    ofLatestPass(({ elapsedMs }) => elapsedMs / 1000)),
  kafkaGauge(`${CLEANER}max-compaction-delay-secs`, 'How long after max.compaction.lag.ms the latest pass began.',
    ofLatestPass(({ lateMs }) => lateMs / 1000)),
  kafkaGauge(`${CLEANER}DeadThreadCount`, 'Always 0: each pass gets a thread, and a failure counts as uncleanable.',
    single(() => 0)),
  gauge('klamm_deletion_held', '1 while retention, compaction and the expiry of offsets wait for klamm release.',
    single(({ broker }) => Number(isDeletionHeld(broker.layers)))),
];
