/** It replaces the one match of a pattern in a file under src/. */
export type Mutant = [file: string, pattern: RegExp, replacement: string];

/** Undefined for any other file than the mutant's. */
export function applyMutant([file, pattern, replacement]: Mutant, source: string, path: string): string | undefined {
  return path.endsWith(`/src/${file}`) ? source.replace(pattern, replacement) : undefined;
}

/** Faults that the simulation of one node has to notice. */
export const NODE_MUTANTS: Record<string, Mutant> = {
  'no sync of a segment': ['storage/log/flusher.ts', /await this\.#sync\(data\.sync\(\)\);/, ';'],
  'no sync of its directory': ['storage/log/flusher.ts', /await this\.#sync\(disk\.syncAsync\(log\.dir\)\);/, ';'],
  'no sync of a cleaned segment': ['storage/cleaner/cleaned-segment.ts', /disk\.sync\(this\.#path\(kind\)\);/, ''],
  'no sync of the metadata': [
    'metadata/local/local-metadata-log.ts',
    /await file\.syncAsync\(\);(\s+\/\/ A slow disk)/,
    '$1',
  ],
  'no sync before a file is replaced': ['platform/disk/files.ts', /await disk\.syncAsync\(temporary\);/, ''],
  'the swap deletes the old segments first': [
    'storage/log/removal.ts',
    /(renameAll\('\.cleaned', '\.swap'\);\s+await disk\.syncAsync\(dir\);)\s+(for \(const segment of old\) retire\(log, segment\);)/,
    '$2 $1',
  ],
  'the swap deletes the old segments last': [
    'storage/log/removal.ts',
    /for \(const segment of old\) retire\(log, segment\);(\s+renameAll\('\.swap', ''\);)/,
    'retire(log, old[0]!); $1 for (const segment of old.slice(1)) retire(log, segment);',
  ],
  'no mark beside an unflushed segment': ['storage/log/log.ts', /ifThereIsRoom\(.*unflushedMarkOf.*/, ''],
};

/**
 * Each takes out the fix for a fault that Klamm has had, or breaks a promise of its retention. The simulation of a
 * cluster has to notice that very fault, so its failure must match the symptom. One that names a feature is tried on
 * the seeds that have it.
 */
export const CLUSTER_MUTANTS: Record<string, [...Mutant, symptom: RegExp, feature?: string]> = {
  'records are acknowledged before any sync': [
    'storage/log/flusher.ts',
    /if \(config\.writeCaching\) return this\.whenWritten\(\);/,
    'return this.whenWritten();',
    /is lost|, and has .* for |it ends at|was at \d+, and is at|OUT_OF_ORDER|as the latest offset/,
  ],
  'a damaged replica rejoins the ISR as it is': [
    'replication/log-repairer.ts',
    /if \(\(known && !hasNewDamage\) \|\| /,
    'if (true || ',
    /has not healed/,
  ],
  'a broker with a full disk keeps its partitions': [
    'node/start-broker.ts',
    / \|\| isUnwritable\(partition, .*\);/,
    ';',
    /to take a write while the disk/,
  ],
  "a new leader gives its stale high watermark as the log's end": [
    'server/apis/logs.ts',
    /\.knowsEnd\b/,
    '.isSettled',
    /as the latest offset/,
  ],
  'DeleteRecords is not stored in the metadata': [
    'replication/leader-state.ts',
    /await replication\.link\.storeDeletion\(.*\);/,
    ';',
    /were deleted|as the earliest offset/,
  ],
  'a broker with the wrong store joins the ISR': [
    'storage/remote/store-access.ts',
    /this\.#storeSeen !== 'wrong'/,
    'true',
    /With a wrong store/,
  ],
  'an expired record behind younger ones outlives its ceiling': [
    'storage/manager/max-age.ts',
    /await this\.#purgeDue\(hurries\)/,
    'Infinity',
    /is in .* past the maximum age/,
    'maximum age',
  ],
  'records go a second before their maximum age': [
    'storage/manager/max-age.ts',
    /(#front\.search\(log\.context\.clock\.wallMs\(\))/,
    '$1 + 1000',
    /is gone .* nothing allows that/,
    'maximum age',
  ],
  'records go before their waiting groups have read them': [
    'storage/policy/retention.ts',
    /\(hold\?\.offset \?\? Infinity\)/,
    'Infinity',
    /is gone .* nothing allows that/,
    'groups',
  ],
  'a follower takes records beyond its budget': [
    'storage/health/directory-budget.ts',
    /neededBytes > roomBytes && /,
    'false && ',
    /of its budget/,
    'budget',
  ],
  'an earlier value returns from the store once the latest is purged': [
    'storage/manager/purge.ts',
    /stored\.tier\.aroundPurge\(input, signal, purge\)/,
    'purge()',
    /is served as at|lacks its change/,
    'tiered compaction',
  ],
  'a cold key outlasts retention.ms under compact,delete': [
    'storage/policy/retention.ts',
    /if \(!config\.deletes && !\(tiering && config\.compacts\)\)/,
    'if (config.compacts && !tiering)',
    /is older than segment\.ms/,
    'compact,delete',
  ],
  'erased records return with a replica that was down': [
    'replication/erasure/replica-eraser.ts',
    /\{ offset: 0, removed: noCount\(\)/,
    '{ offset: isReturning ? Number.MAX_SAFE_INTEGER : 0, removed: noCount()',
    /has erased|after the receipt|leads before it has carried out/,
    'erasure',
  ],
};
