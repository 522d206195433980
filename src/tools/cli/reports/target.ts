// Decides whom a report is asked of: a running Klamm, or the files at a path.

import { formatBytes } from '../../../config/units.ts';
import { nodeDisk } from '../../../platform/disk/node-disk.ts';
import { unreadable } from '../../../platform/disk/user-file.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import { DirectorySource } from '../../../reports/source/directory.ts';
import { type Listing, listDirectory } from '../../../reports/source/directory-listing.ts';
import type { NodeSource } from '../../../reports/source/view.ts';
import { readReportConfigs } from '../broker-configs.ts';
import { callForJson, findByDirectory, findKlamm, type HttpTarget } from '../broker-http.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { type Progress, showProgress } from '../output.ts';

export interface TargetFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  config?: string;
  override?: string[];
  json?: boolean;
}

type Query = Readonly<Record<string, string | number | readonly string[] | undefined>>;

export interface Target {
  /** Set if a path was given. */
  readonly directory: string | undefined;
  readonly topic: string | undefined;
  readonly partition: number | undefined;
  readonly progress: Progress;
  /** The flags that reach its broker. Undefined for a directory whose broker is not known. */
  readonly broker: ConnectFlags | undefined;
  /** Gets the report from a broker's route, or else makes it here with `make`. */
  ask<T>(route: string, query: Query, make: (source: NodeSource) => Promise<T>): Promise<T>;
}

export const looksLikePath = (argument: string): boolean => /[/\\]|^\.\.?$/.test(argument);

function listingFor(argument: string | undefined, flags: TargetFlags): Listing | undefined {
  if (argument === undefined) return undefined;
  const isPath = looksLikePath(argument);
  if (!isPath && flags.bootstrapServer !== undefined) return undefined;
  try {
    return listDirectory(nodeDisk, argument);
  } catch (error) {
    if (!isPath && codeOf(error)) return undefined;
    throw error instanceof KlammError || !codeOf(error) ? error : unreadable(argument, error);
  }
}

function askBroker(http: HttpTarget): Target['ask'] {
  return (route, query) => {
    const texts = Object.entries(query).map(([name, value]) => [name, typeof value === 'number' ? `${value}` : value]);
    // The first report after a start may wait for every segment to be inspected.
    return callForJson(http, route, { query: Object.fromEntries(texts), timeoutMs: 600_000 });
  };
}

export async function openTarget(argument: string | undefined, flags: TargetFlags): Promise<Target> {
  const listing = listingFor(argument, flags);
  const named = listing ? listing.only?.topic : argument;
  if (named !== undefined && (flags.topic ?? named) !== named)
    throw mistake(`${argument} names its topic. Leave --topic out.`);
  const partition = listing?.only?.partition ?? flags.partition;
  if ((flags.partition ?? partition) !== partition)
    throw mistake(`${argument} is one partition. Leave --partition out.`);
  const progress = showProgress('Reading', formatBytes);
  const subject = { directory: listing?.directory, topic: named ?? flags.topic, partition, progress };
  const settings = readReportConfigs(flags);

  if (argument === undefined || !listing) {
    if (settings) throw mistake('--config and --override are for a path. A running broker knows its configs.');
    const http = await findKlamm(flags, 'Or give the path of its log directory.');
    return { ...subject, broker: flags, ask: askBroker(http) };
  }
  if (flags.bootstrapServer ?? flags.commandConfig ?? flags.commandProperty) {
    throw mistake('A path is read from the disk, so the flags that reach a broker have no use. Give one or the other.');
  }
  // A Klamm that runs on the directory knows more than its files do.
  const running = settings ? undefined : await findByDirectory(listing.directory);
  if (running) {
    const { bootstrapServer } = running;
    return { ...subject, broker: bootstrapServer ? { bootstrapServer } : undefined, ask: askBroker(running) };
  }
  let readBytes = 0;
  const onProgress = (sizeBytes: number): void => {
    readBytes += sizeBytes;
    progress.update(readBytes);
  };
  const source = new DirectorySource({ disk: nodeDisk, clock: systemClock, path: argument, settings, onProgress });
  return { ...subject, broker: undefined, ask: (_route, _query, make) => make(source).finally(progress.clear) };
}
