// One line for each partition: topic,partition,offset. Unless one --group was named, the group comes first.
import type { GroupOffset } from '../../../client/group-offsets.ts';
import { readUserFile } from '../../../platform/disk/user-file.ts';
import { KlammError } from '../../../platform/errors.ts';
import { MAX_PLAN_BYTES } from './delete-records.ts';

const LINE = /^(?:("(?:[^"]|"")*"|[^",]*),)?"?([\w.-]+)"?,(\d{1,9}),(-?\d{1,15})$/;

export interface PlannedOffset extends GroupOffset {
  readonly groupId: string;
}

export function csvLine({ groupId, topic, partition, offset }: PlannedOffset, namesGroup: boolean): string {
  const group = /^[\w.-]+$/.test(groupId) ? groupId : `"${groupId.replaceAll('"', '""')}"`;
  return `${namesGroup ? `${group},` : ''}${topic},${partition},${offset}`;
}

export function readPlan(path: string, soleGroupId: string | undefined): PlannedOffset[] {
  const lines = readUserFile(path, MAX_PLAN_BYTES).toString().split('\n');
  return lines.flatMap((line, index) => {
    if (line.trim() === '') return [];
    const [, group, topic, partition, offset] = LINE.exec(line.trim()) ?? [];
    const groupId = group?.replace(/^"|"$/g, '').replaceAll('""', '"') ?? soleGroupId;
    if (topic === undefined || groupId === undefined) {
      const form = `${soleGroupId === undefined ? 'group,' : ''}topic,partition,offset`;
      throw new KlammError(
        'KLAMM_BAD_VALUE',
        `Line ${index + 1} of ${path} is not ${form}. Write it as --export does.`,
      );
    }
    return [{ groupId, topic, partition: Number(partition), offset: Number(offset) }];
  });
}
