import { formatBytes, formatDuration } from '../../../config/units.ts';
import type { DirectoryLine, Overview, TopicLine } from '../../../reports/explain/overview.ts';
import { keepsOf } from '../../../reports/sentences.ts';
import { counted, formatCount, formatMoment } from '../../../reports/words.ts';
import { type Column, formatTable } from '../table.ts';
import { paragraphs, wrap } from './prose.ts';

function directoryText(
  { path, sizeBytes, usableBytes, totalBytes, fillsAtMs, failure }: DirectoryLine,
  nowMs: number,
): string[] {
  if (failure !== undefined) return wrap(`${path} is offline. ${failure}`);
  const fills = fillsAtMs === null ? '' : ` At today's rates it fills at ${formatMoment(fillsAtMs, nowMs)}.`;
  return wrap(
    `${path} holds ${formatBytes(sizeBytes)} in segments. Its disk has ${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} free.${fills}`,
  );
}

export function overviewText({ topics, directories, nowMs }: Overview): string[] {
  const nextOf = ({ nextDeletionAtMs: atMs }: TopicLine): string => {
    if (atMs === null) return '-';
    return atMs <= nowMs ? 'now' : formatMoment(atMs, nowMs);
  };
  const columns: Column<TopicLine>[] = [
    {
      title: 'TOPIC',
      cell: ({ topic, offlineCount }) =>
        topic + (offlineCount > 0 ? ` (${counted(offlineCount, 'partition')} offline)` : ''),
    },
    { title: 'PARTITIONS', cell: ({ partitionCount }) => formatCount(partitionCount), align: 'right' },
    { title: 'SEGMENTS', cell: ({ segmentCount }) => formatCount(segmentCount), align: 'right' },
    { title: 'SIZE', cell: ({ sizeBytes }) => formatBytes(sizeBytes), align: 'right' },
    {
      title: 'OLDEST',
      cell: ({ oldestMs }) => (oldestMs === null ? '-' : formatDuration(nowMs - oldestMs)),
      align: 'right',
    },
    { title: 'KEEPS', cell: keepsOf },
    { title: 'NEXT DELETION', cell: nextOf },
  ];
  if (topics.some(({ remoteBytes }) => remoteBytes !== null)) {
    const bytes = (sizeBytes: number | null): string => (sizeBytes === null ? '-' : formatBytes(sizeBytes));
    columns.splice(
      4,
      0,
      { title: 'REMOTE', cell: ({ remoteBytes }) => bytes(remoteBytes), align: 'right' },
      { title: 'UPLOAD LAG', cell: ({ uploadLagBytes }) => bytes(uploadLagBytes), align: 'right' },
    );
  }
  return paragraphs(
    topics.length > 0 ? formatTable(columns, topics) : ['There are no topics.'],
    directories.flatMap((directory) => directoryText(directory, nowMs)),
  );
}
