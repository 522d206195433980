import type { LogConfig } from '../../config/log-config.ts';
import { writeFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { EPOCH_FILE, EpochHistory } from '../format/epochs.ts';
import { TOPIC_ID_FILE, topicIdText } from '../format/meta-properties.ts';
import { emptyFacts, writeEmptySegment } from '../format/segment-facts.ts';
import { NOTHING_LISTED } from '../format/segment-list.ts';
import { Log } from './log.ts';
import type { LogContext } from './log-context.ts';

export interface NewLog {
  topicId: Uuid;
  leaderEpoch: number;
  config: LogConfig;
}

/** Makes an empty log in a directory that holds no records. The caller syncs the directory's parent. */
export async function createLog(context: LogContext, dir: string, spec: NewLog): Promise<Log> {
  const { disk, clock } = context;
  const epochs = [{ epoch: spec.leaderEpoch, startOffset: 0 }];
  disk.makeDirectory(dir);
  writeFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(spec.topicId));
  writeFile(disk, `${dir}/${EPOCH_FILE}`, new EpochHistory(epochs).format());
  writeEmptySegment(disk, dir, 0);
  await Promise.all([disk.syncAsync(`${dir}/${TOPIC_ID_FILE}`), disk.syncAsync(dir)]);

  const facts = emptyFacts(clock.wallMs());
  const empty = {
    baseOffsets: [0],
    active: { facts, nextOffset: 0, leaderEpoch: -1, offsetEntries: 0, timeEntries: 0 },
    logStartOffset: 0,
    recoveryPoint: 0,
    producers: [],
    snapshotOffsets: [],
    abortingOffsets: [],
    unwrittenIndexes: [],
    epochs,
    areEpochsSaved: true,
    listed: NOTHING_LISTED,
    shortSegments: [],
    changedOffsets: [],
    unknownEnd: undefined,
  };
  const log = new Log(context, dir, empty, spec.config);
  log.flusher.addPath(`${dir}/${EPOCH_FILE}`);
  return log;
}
