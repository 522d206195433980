import type { MirrorFollower } from '../mirror/follower.ts';
import { type Collect, type Family, gauge, type Sample } from './family.ts';

/** Only a partition's leader reports, so that a sum over the brokers counts it once. */
function perFollower(read: (follower: MirrorFollower, nowMs: number) => number | undefined): Collect {
  return ({ broker }) => {
    const nowMs = broker.machine.clock.monotonicMs();
    return (broker.mirrors.loaded?.all ?? []).flatMap(({ name: mirror, fetcher }) =>
      fetcher.followers.flatMap((follower): Sample[] => {
        const value = read(follower, nowMs);
        const labels = { mirror, topic: follower.topic, partition: String(follower.partition.index) };
        return value === undefined ? [] : [[labels, value]];
      }),
    );
  };
}

function lagOf({ sourceEndOffset, partition }: MirrorFollower): number | undefined {
  const log = partition.stored?.servedLog;
  return log && sourceEndOffset >= 0 ? Math.max(0, sourceEndOffset - log.highWatermark) : undefined;
}

// biome-ignore format: a table
export const MIRROR_FAMILIES: readonly Family[] = [
  gauge('klamm_mirror_lag_records', "The offsets from a copy's end to its source's, as of the source's last response.",
    perFollower(lagOf)),
  gauge('klamm_mirror_silence_seconds', 'How long ago the source last served the partition.',
    perFollower(({ heardAtMs }, nowMs) => Math.floor((nowMs - heardAtMs) / 1000))),
  gauge('klamm_mirror_halted', '1 if the partition no longer follows, since the source has lost records or made the topic again.',
    perFollower(({ isHalted }) => Number(isHalted))),
];
