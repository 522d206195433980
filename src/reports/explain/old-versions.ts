import type { BrokerContext } from '../../server/context.ts';
import type { VersionGroup } from '../../storage/remote/old-versions.ts';
import { counted } from '../words.ts';
import type { SideCopyReport } from './side-copies.ts';

function whyKept({ reason, count, cause }: VersionGroup): string {
  const kept = `The bucket keeps ${counted(count, 'old version')} here.`;
  switch (reason) {
    case 'not-known-deleted':
      return `${kept} They may be the only copy, so they stay until their records are known to be deleted.`;
    case 'deletion-held':
      return `${kept} They are of deleted records, and go once the hold on deletion is released.`;
    case 'left-to-leader':
      return `${kept} They are of deleted records, and the partition's leader deletes them.`;
    case 'refused':
      return `${kept} They are due, but a lock or a missing right prevents their deletion, which is tried again hourly. ${cause}`;
    case 'not-listed':
      return `The bucket may keep deleted records as old versions, and these could not be listed. ${cause}`;
  }
}

/** As of the broker's last sweep of its bucket. What could not be listed may be of any topic. */
export function oldVersionCopies(
  { tiers, controller }: BrokerContext,
  onlyTopic: string | undefined,
): SideCopyReport[] {
  if (!tiers) return [];
  return tiers.oldVersions.flatMap((group) => {
    const { topicId, partition = null, reason, offsets } = group;
    const topic = controller.image.topicsById.get(topicId ?? '')?.name ?? null;
    if (onlyTopic !== undefined && topic !== onlyTopic && reason !== 'not-listed') return [];
    return {
      kind: 'old-versions',
      topic,
      partition,
      location: `${tiers.config.store.url}/${group.directory}`,
      sizeBytes: reason === 'not-listed' ? null : group.sizeBytes,
      baseOffset: offsets?.baseOffset ?? null,
      endOffset: offsets?.endOffset ?? null,
      action: reason === 'refused' || reason === 'left-to-leader' ? 'delete' : 'keep',
      reason,
      why: whyKept(group),
    };
  });
}
