// How long one request holds the broker's thread, as another client can tell.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';

const PROBE_EVERY_MS = 1;

/**
 * The most CPU time that the event loop spends between a second client's request and its response, while `work` runs.
 * Unlike the time on the clock, this leaves out what other programs take. `work` must not keep this process busy.
 */
export async function longestStretchMs(broker: BrokerProcess, work: () => Promise<unknown>): Promise<number> {
  const { pid } = broker;
  const spentMs = () => Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/schedstat`, 'utf8'), 10) / 1e6;
  const other = await broker.connect();
  let [isDone, longestMs] = [false, 0];
  const probe = async () => {
    while (!isDone) {
      const beforeMs = spentMs();
      await other.send(ApiVersions, 0, {});
      longestMs = Math.max(longestMs, spentMs() - beforeMs);
      await sleep(PROBE_EVERY_MS);
    }
  };
  await Promise.all([probe(), work().finally(() => (isDone = true))]);
  other.close();
  return longestMs;
}
