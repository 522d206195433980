import { KlammError } from '../../platform/errors.ts';
import type { RemoteFront } from '../log/expired-front.ts';
import type { Log } from '../log/log.ts';
import type { RemoteLogManager } from './remote-log-manager.ts';

/** Lets the search for expired records go through the log's remote part. */
export function remoteFrontOf(tiers: RemoteLogManager, log: Log): RemoteFront | undefined {
  const remote = tiers.of(log);
  return (
    remote && {
      segmentFrom(offset) {
        const segment = remote.segments[remote.indexOf(offset)];
        if (!segment || segment.baseOffset > offset) remote.expectKnown();
        return segment;
      },
      async read(offset) {
        const batches = await tiers.readUploaded(log, offset);
        if (batches) return { offset, batches };
        throw new KlammError('KLAMM_REMOTE_DAMAGED', `The store has no sound copy of offset ${offset}.`);
      },
    }
  );
}
