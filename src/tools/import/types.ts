import type { MetadataImage } from '../../metadata/image.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';

export interface ConfigChoice {
  /** Without a topic, the choice is for every topic but Kafka's internal ones. */
  readonly topic: string | undefined;
  readonly name: string;
  readonly value: string;
}

export interface ImportOptions {
  /** The sources and the target are absolute paths. */
  readonly sources: readonly string[];
  readonly target: string;
  readonly nodeId: number;
  /** If any topics are named, only these and Kafka's internal topics are imported. */
  readonly topics: readonly string[];
  readonly configs: readonly ConfigChoice[];
  onProgress?(doneBytes: number, totalBytes: number): void;
}

export interface SourceFile {
  readonly name: string;
  readonly sizeBytes: number;
  readonly modifiedMs: number;
}

/** A partition's directory in a source, and what that source's checkpoints say of it. */
export interface SourceDir extends PartitionName {
  readonly path: string;
  readonly topicId: Uuid | undefined;
  /** The files to be copied. */
  readonly files: readonly SourceFile[];
  /** No other program has outdated the partition's list of segments, if it has one. */
  readonly isListed: boolean;
  readonly recoveryPoint: number;
  readonly logStartOffset: number;
  /** Only a log that has been compacted has this offset. */
  readonly firstDirtyOffset: number | undefined;
}

export interface TopicPlan {
  readonly name: string;
  readonly id: Uuid;
  /** There is one directory for each partition that was found, in order. */
  readonly dirs: readonly SourceDir[];
  /** The count is undefined if no metadata tells it. */
  readonly partitionCount: number | undefined;
  readonly configs: ReadonlyMap<string, string>;
}

export interface ImportPlan {
  readonly topics: readonly TopicPlan[];
  /** The newest metadata that the sources hold. */
  readonly image: MetadataImage | undefined;
  readonly sizeBytes: number;
  /** What the user should know: all that is left out or assumed. Later steps add to it. */
  readonly notes: string[];
}

export function cannotImport(message: string): KlammError {
  return new KlammError('KLAMM_CANNOT_IMPORT', message);
}

const MAX_LISTED = 8;

export function listed(names: readonly (string | number)[]): string {
  const rest = names.length - MAX_LISTED;
  return names.slice(0, MAX_LISTED).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}
