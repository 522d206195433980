/** It replaces the one match of a pattern in a file under src/. */
export type Mutant = [file: string, pattern: RegExp, replacement: string];

/** Undefined for any other file than the mutant's. */
export function applyMutant([file, pattern, replacement]: Mutant, source: string, path: string): string | undefined {
  return path.endsWith(`/src/${file}`) ? source.replace(pattern, replacement) : undefined;
}

/** Faults that the simulation of one node has to notice. */
export const NODE_MUTANTS: Record<string, Mutant> = {
  'no sync of a segment': ['storage/log/flusher.ts', /await this\.#sync\(data\.sync\(\)\);/, ';'],
  'no sync of its directory': [
    'storage/log/flusher.ts',
    /await this\.#sync\(log\.context\.disk\.syncAsync\(log\.dir\)\);/,
    ';',
  ],
  'no sync of a cleaned segment': ['storage/cleaner/cleaned-segment.ts', /disk\.sync\(this\.#path\(kind\)\);/, ''],
  'no sync of the metadata': [
    'metadata/local/local-metadata-log.ts',
    /await file\.syncAsync\(\);(\s+segment\.sizeBytes \+=)/,
    '$1',
  ],
  'no sync before a file is replaced': ['platform/disk/files.ts', /await disk\.syncAsync\(temporary\);/, ''],
  'the swap deletes the old segments first': [
    'storage/log/swap.ts',
    /(for \(const kind of kinds\) \{[\s\S]+?await disk\.syncAsync\(dir\);)\s+(for \(const segment of old\) retire\(log, segment\);)/,
    '$2 $1',
  ],
  'the swap deletes the old segments last': [
    'storage/log/swap.ts',
    /for \(const segment of old\) retire\(log, segment\);(\s+for \(const kind of kinds\) disk\.rename.*)/,
    'retire(log, old[0]!); $1 for (const segment of old.slice(1)) retire(log, segment);',
  ],
  'no mark beside an unflushed segment': ['storage/log/log.ts', /ifThereIsRoom\(.*unflushedMarkOf.*/, ''],
};

/** Each takes out a fix for a fault that Klamm has had, which the simulation of a cluster has to notice. */
export const CLUSTER_MUTANTS: Record<string, Mutant> = {
  'a damaged replica rejoins the ISR as it is': [
    'replication/healer.ts',
    /if \(\(known && !isNews\) \|\| /,
    'if (true || ',
  ],
  'a broker with a full disk keeps its partitions': [
    'node/serve-cluster.ts',
    / \|\| isUnwritable\(partition, .*\);/,
    ';',
  ],
  "a new leader gives its stale high watermark as the log's end": [
    'server/apis/logs.ts',
    /\?\.knowsEnd \?\? true/,
    '?.isSettled ?? true',
  ],
  'DeleteRecords is not stored in the metadata': [
    'replication/delete-records.ts',
    /if \(leaderState\) await leaderState\.storeDeletion\(offset\);/,
    '',
  ],
  'a replica that has missed a tombstone keeps its records': [
    'replication/follower-fetch-state.ts',
    /if \(this\.#hasMissedTombstones\(log, response\)\)/,
    'if (false)',
  ],
  "a killed replica's last segment is not read through": [
    'storage/recovery/load.ts',
    /input\.isReplicated && !stoppedCleanly/,
    'false',
  ],
  "a producer's second batch overtakes its first": [
    'server/produce/produce.ts',
    /if \(first\) firstBatches\.expectConfirmed.*/,
    '',
  ],
  'a broker with the wrong store joins the ISR': [
    'storage/remote/remote-log-manager.ts',
    /this\.#storeSeen !== 'wrong'/,
    'true',
  ],
  'an upload trusts the index of aborted transactions': [
    'storage/remote/remote-log-task.ts',
    /await log\.segments\.aborted\.confirm\(.*/,
    '',
  ],
  'a leader looks for a divergence in its local epochs alone': [
    'server/fetch/fetch-read.ts',
    / \|\| lastFetchedEpoch < \(log\.epochs\.entries\[0\]\?\.epoch \?\? 0\)/,
    '',
  ],
};
