// Works out what a report is about from the command line: a running Klamm, or the files at a path.

import { formatBytes } from '../../../config/units.ts';
import { makeReport, type Reports } from '../../../http/report-routes.ts';
import { nodeDisk } from '../../../platform/disk/node-disk.ts';
import { unreadable } from '../../../platform/disk/user-file.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import { directorySource } from '../../../reports/source/directory.ts';
import { type Listing, listDirectory } from '../../../reports/source/directory-listing.ts';
import type { NodeSource } from '../../../reports/source/source.ts';
import { readReportConfigs } from '../broker-configs.ts';
import { callForJson, findByDirectory, findKlamm, type HttpTarget, searchParamsOf } from '../broker-http.ts';
import { type ConnectFlags, looksLikePath, mistake, rejectConnectFlags } from '../flags.ts';
import { type Progress, showProgress } from '../output.ts';

export interface ScopeFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  config?: string;
  override?: string[];
  json?: boolean;
  local?: boolean;
}

type Query = Readonly<Record<string, string | number | readonly string[] | undefined>>;

export interface ReportScope {
  /** The directory is set if a path was given. */
  readonly directory: string | undefined;
  readonly topic: string | undefined;
  readonly partition: number | undefined;
  readonly progress: Progress;
  /** The report leaves out the other brokers, as one on a path always does. */
  readonly isLocal?: boolean;
  /** These flags reach the broker. They are undefined for a directory whose broker is not known. */
  readonly broker: ConnectFlags | undefined;
  /** A directory is read in this process. A running broker reads its own source, and is reached at this address. */
  readonly source: NodeSource | HttpTarget;
}

export function listGivenPath(path: string): Listing {
  try {
    return listDirectory(nodeDisk, path);
  } catch (error) {
    throw error instanceof KlammError || !codeOf(error) ? error : unreadable(path, error);
  }
}

function listingFor(argument: string | undefined, flags: ScopeFlags): Listing | undefined {
  if (argument === undefined) return undefined;
  const isPath = looksLikePath(argument);
  if (!isPath && flags.bootstrapServer !== undefined) return undefined;
  try {
    return listGivenPath(argument);
  } catch (error) {
    if (!isPath && codeOf(error)) return undefined;
    throw error;
  }
}

export async function resolveScope(argument: string | undefined, flags: ScopeFlags): Promise<ReportScope> {
  const listing = listingFor(argument, flags);
  const named = listing ? listing.only?.topic : argument;
  if (named !== undefined && (flags.topic ?? named) !== named)
    throw mistake(`${argument} names its topic. Leave --topic out.`);
  const partition = listing?.only?.partition ?? flags.partition;
  if ((flags.partition ?? partition) !== partition)
    throw mistake(`${argument} is one partition. Leave --partition out.`);
  const progress = showProgress('Reading', formatBytes);
  const scope = {
    directory: listing?.directory,
    topic: named ?? flags.topic,
    partition,
    progress,
    isLocal: !!(listing ?? flags.local),
  };
  const settings = readReportConfigs(flags);

  if (argument === undefined || !listing) {
    if (settings) throw mistake('--config and --override are for a path. A running broker knows its configs.');
    const http = await findKlamm(flags, 'Or give the path of its log directory.');
    return { ...scope, broker: flags, source: http };
  }
  rejectConnectFlags(flags);
  // A Klamm that runs on the directory knows more than its files do.
  const running = settings ? undefined : await findByDirectory(listing.directory);
  if (running) {
    const { bootstrapServer } = running;
    return { ...scope, broker: bootstrapServer ? { bootstrapServer } : undefined, source: running };
  }
  let readBytes = 0;
  const onProgress = (sizeBytes: number): void => {
    readBytes += sizeBytes;
    progress.update(readBytes);
  };
  const source = directorySource({ disk: nodeDisk, clock: systemClock, path: argument, settings, onProgress });
  return { ...scope, broker: undefined, source };
}

/** The same route makes the report in both cases: on the broker, or here on the directory. */
export function askReport<Name extends keyof Reports>(
  { source, progress, isLocal }: Pick<ReportScope, 'source' | 'progress' | 'isLocal'>,
  name: Name,
  args: Query,
): Promise<Reports[Name]> {
  const query = Object.fromEntries(
    Object.entries(args).map(([key, value]) => [key, typeof value === 'number' ? `${value}` : value]),
  );
  if ('origin' in source) return makeReport(name, source, searchParamsOf(query)).finally(progress.clear);
  // The first report after a start may wait for every segment to be inspected.
  return callForJson(source, `/api/${name}`, {
    query: { ...query, local: isLocal ? 'true' : undefined },
    timeoutMs: 600_000,
  });
}

/** A broker counts on in the background, and is asked again this often for the progress line. */
const POLL_MS = 2000;
/** A count that gets no further in this many responses is given up, and shown as unknown. */
const MAX_IDLE_POLLS = 60;

export async function askUntilCounted<Name extends 'explain' | 'change'>(
  scope: Pick<ReportScope, 'source' | 'progress' | 'isLocal'>,
  name: Name,
  args: Query,
): Promise<Reports[Name]> {
  for (let [mostBytes, leastBytes, idlePolls] = [0, Infinity, 0]; ; ) {
    const report = await askReport(scope, name, { ...args, waitMs: POLL_MS });
    const { uncountedBytes } = report;
    idlePolls = uncountedBytes < leastBytes ? 0 : idlePolls + 1;
    [mostBytes, leastBytes] = [Math.max(mostBytes, uncountedBytes), Math.min(leastBytes, uncountedBytes)];
    if (uncountedBytes === 0 || idlePolls === MAX_IDLE_POLLS) {
      scope.progress.clear();
      return report;
    }
    scope.progress.update(mostBytes - uncountedBytes, mostBytes);
  }
}
