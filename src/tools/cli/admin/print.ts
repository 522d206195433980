import { errorName, isRetriable, type ResponseStatus } from '../../../client/cluster.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { printable } from '../../../platform/logger.ts';
import { printJson, remark, write } from '../output.ts';

/** Scripts parse these lines, so they are exact in a pipe. A terminal gets escapes for all controls but the tab. */
export function printExact(lines: readonly string[]): Promise<void> {
  const shown = process.stdout.isTTY ? lines.map((line) => line.split('\t').map(printable).join('\t')) : lines;
  return write(shown.map((line) => `${line}\n`).join(''));
}

export interface JsonFlag {
  json?: true;
}

/** Prints Kafka's lines or, with --json, the data behind them. */
export function printListing({ json }: JsonFlag, data: unknown, lines: readonly string[]): Promise<void> {
  return json ? printJson(data) : printExact(lines);
}

/** The errors that Kafka's tools print among their results, each with its Java class and that class's own message. */
const JAVA_ERRORS: Readonly<Record<string, readonly [className: string, message: string]>> = {
  ELIGIBLE_LEADERS_NOT_AVAILABLE: [
    'EligibleLeadersNotAvailable',
    'Eligible topic partition leaders are not available.',
  ],
  GROUP_SUBSCRIBED_TO_TOPIC: [
    'GroupSubscribedToTopic',
    'Deleting offsets of a topic is forbidden while the consumer group is actively subscribed to it.',
  ],
  KAFKA_STORAGE_ERROR: ['KafkaStorage', 'Disk error when trying to access log file on the disk.'],
  OFFSET_OUT_OF_RANGE: [
    'OffsetOutOfRange',
    'The requested offset is not within the range of offsets maintained by the server.',
  ],
  POLICY_VIOLATION: ['PolicyViolation', 'Request parameters do not satisfy the configured policy.'],
  PREFERRED_LEADER_NOT_AVAILABLE: ['PreferredLeaderNotAvailable', 'The preferred leader was not available.'],
  TOPIC_AUTHORIZATION_FAILED: ['TopicAuthorization', 'Topic authorization failed.'],
  UNKNOWN_TOPIC_OR_PARTITION: ['UnknownTopicOrPartition', 'This server does not host this topic-partition.'],
};

/** Scripts look for these words. An error that is not in the table goes by the name of its code. */
export function inJavasWords({ errorCode, errorMessage }: ResponseStatus) {
  const [kind, usual = errorName(errorCode)] = JAVA_ERRORS[errorName(errorCode)] ?? [];
  const className = kind ? `org.apache.kafka.common.errors.${kind}Exception` : errorName(errorCode);
  const message = errorMessage || usual;
  return { className, message, text: `${className}: ${message}` };
}

export interface PaddedColumn<Row> {
  readonly title: string;
  readonly cell: (row: Row) => string | number | undefined;
  /** The column is this wide, and wider for a longer cell only if it `grows`. */
  readonly width: number;
  readonly grows?: boolean;
}

export const PARTITION_COLUMNS: PaddedColumn<{ topic: string; partition: number }>[] = [
  { title: 'TOPIC', cell: ({ topic }) => topic, width: 15, grows: true },
  { title: 'PARTITION', cell: ({ partition }) => partition, width: 10 },
];

/** A table as Kafka's group tool prints it, trailing blanks included. A missing value is a dash. */
export function paddedTable<Row>(columns: readonly PaddedColumn<Row>[], rows: readonly Row[]): string[] {
  const cells = rows.map((row) => columns.map(({ cell }) => `${cell(row) ?? '-'}`));
  const widths = columns.map(({ width, grows }, index) =>
    grows ? cells.reduce((max, line) => Math.max(max, line[index]?.length ?? 0), width) : width,
  );
  return [columns.map(({ title }) => title), ...cells].map((line) =>
    line.map((text, index) => text.padEnd(widths[index] ?? 0)).join(' '),
  );
}

/** Reports one part that failed, while the others go on. The command ends with an exit code of 1. */
export function reportFailure(line: string): void {
  remark(line);
  process.exitCode = 1;
}

/** A rejection of one item does not stop the others, but a broker that is out of reach does. */
export async function eachOrReport<T>(items: readonly T[], work: (item: T) => Promise<void>): Promise<void> {
  for (const item of items) {
    try {
      await work(item);
    } catch (error) {
      if (!(error instanceof KlammError) || isRetriable(error)) throw error;
      reportFailure(messageOf(error));
    }
  }
}
