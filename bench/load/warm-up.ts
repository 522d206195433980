import { withTopic } from '../topics.ts';
import { GB } from '../units.ts';
import { eventBatch } from './events.ts';
import { fetchLoad } from './fetch.ts';
import { PARTITIONS, produceLoad } from './produce.ts';
import type { Listener, Server } from './server.ts';

const SECONDS = { produce: 12, fetch: 4 };

/** Both compilers go by the number of calls, so small requests warm a server soonest. */
export function warmWithSmallRequests(server: Server, scale: number, listener?: Listener): Promise<void> {
  return withTopic(server, { partitions: PARTITIONS }, async (topic) => {
    await produceLoad(server, topic, eventBatch(4, 100), {
      maxBytes: GB,
      maxSeconds: SECONDS.produce * scale,
      listener,
    });
    await fetchLoad(server, topic, { maxBytes: 16_384, seconds: SECONDS.fetch * scale, listener });
  });
}
