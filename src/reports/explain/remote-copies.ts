import type { Catalog } from '../../storage/remote/catalog.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import type { SideCopyReport } from './side-copies.ts';

type Place = Pick<SideCopyReport, 'topic' | 'partition' | 'location'>;

const EXPIRY = "A broker with remote storage on deletes each segment once the log's start has passed it.";
const CAUSES = {
  downloaded: 'The store has kept these segments since klamm restore --local.',
  'lost-by-unclean-election': 'An unclean election lost these records, and this may be their only copy.',
};

/** The segments that a partition has in the store, and that are no part of its log. */
export function remoteCopiesOf(catalog: Catalog | undefined, place: Place): SideCopyReport[] {
  const kinds = [
    ['downloaded', catalog?.isCopy ? catalog.segments : []],
    ['lost-by-unclean-election', catalog?.abandoned ?? []],
  ] as const;
  return kinds.flatMap(([reason, segments]): SideCopyReport[] => {
    const [first] = segments;
    if (!first) return [];
    let [sizeBytes, endOffset] = [0, 0];
    for (const each of segments)
      [sizeBytes, endOffset] = [sizeBytes + each.sizeBytes, Math.max(endOffset, each.endOffset)];
    const extent = { sizeBytes, baseOffset: first.baseOffset, endOffset };
    return [{ kind: 'remote-copy', ...place, ...extent, action: 'keep', reason, why: `${CAUSES[reason]} ${EXPIRY}` }];
  });
}

/** All that a running broker knows of, or those of one topic. */
export function remoteCopiesOn(tiers: RemoteLogManager | undefined, topic: string | undefined): SideCopyReport[] {
  if (!tiers) return [];
  const inStore = (dir: string): string => `${tiers.url ?? 'the remote store'}/${dir}`;
  const why =
    'The metadata lacks this topic, and this broker did not see it deleted. Its objects stay until you delete them.';
  const unknown = { partition: null, sizeBytes: null, baseOffset: null, endOffset: null };
  return [
    ...tiers.all.flatMap(({ stored: { topic, partition }, remote }) =>
      remoteCopiesOf(remote.catalog, { topic, partition, location: inStore(remote.dir) }),
    ),
    ...tiers.forgottenTopics.map(({ name, dir }): SideCopyReport => {
      const place = { topic: name, location: inStore(dir), ...unknown };
      return { kind: 'remote-copy', ...place, action: 'keep', reason: 'forgotten-topic', why };
    }),
  ].filter((copy) => copy.topic === (topic ?? copy.topic));
}
