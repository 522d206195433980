// `partition.metadata` ties a folder to one topic, so that a later topic of the same name never serves its records:
// "version: 0", then "topic_id: ID" with no final newline.

import type { LogConfig } from '../config/log-config.ts';
import type { Disk } from '../platform/disk.ts';
import { readFile, writeFile } from '../platform/files.ts';
import type { Uuid } from '../platform/uuid.ts';
import { emptyFacts, writeEmptySegment } from './empty-segment.ts';
import { EPOCH_FILE, EpochHistory } from './epochs.ts';
import { Log } from './log.ts';
import type { LogContext } from './log-context.ts';
import { NOTHING_LISTED } from './segment-list.ts';

export const TOPIC_ID_FILE = 'partition.metadata';

export function topicIdText(topicId: Uuid): string {
  return `version: 0\ntopic_id: ${topicId}`;
}

/** Undefined if the file is missing or damaged. */
export function readTopicId(disk: Disk, folder: string): Uuid | undefined {
  const text = readFile(disk, `${folder}/${TOPIC_ID_FILE}`)?.toString() ?? '';
  return /^\s*version:\s*0\s+topic_id:\s*([\w-]{22})\s*$/.exec(text)?.[1];
}

export interface NewLog {
  topicId: Uuid;
  leaderEpoch: number;
  config: LogConfig;
}

/** Makes an empty log in a folder that holds no records. The caller syncs the folder's parent. */
export async function createLog(context: LogContext, folder: string, spec: NewLog): Promise<Log> {
  const { disk, clock } = context;
  const epochs = [{ epoch: spec.leaderEpoch, startOffset: 0 }];
  disk.makeDirectory(folder);
  writeFile(disk, `${folder}/${TOPIC_ID_FILE}`, topicIdText(spec.topicId));
  writeFile(disk, `${folder}/${EPOCH_FILE}`, new EpochHistory(epochs).format());
  writeEmptySegment(disk, folder, 0);
  await Promise.all([disk.syncAsync(`${folder}/${TOPIC_ID_FILE}`), disk.syncAsync(folder)]);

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
  const log = new Log(context, folder, empty, spec.config);
  log.flusher.addPath(`${folder}/${EPOCH_FILE}`);
  return log;
}
