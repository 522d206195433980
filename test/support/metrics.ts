import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import type { BrokerProcess } from './broker-process.ts';
import { until } from './until.ts';

export function httpUrlOf(broker: BrokerProcess): Promise<string> {
  return until('the HTTP address', () => /"url":"([^"]+)"/.exec(broker.output())?.[1]);
}

/** Each series, with its labels in alphabetical order. */
export function parseMetrics(text: string): Record<string, number> {
  const lines = text.split('\n').filter((line) => line !== '' && !line.startsWith('#'));
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, labels = '', value] = /^(\w+)(?:\{(.*)\})? (\S+)$/s.exec(line) ?? [];
      const pairs = labels.match(/\w+="(?:[^"\\]|\\.)*"/gs)?.sort();
      return [pairs ? `${name}{${pairs}}` : name, value === '+Inf' ? Infinity : Number(value)];
    }),
  );
}

export async function scrapeText(broker: BrokerProcess): Promise<string> {
  return (await fetch(`${await httpUrlOf(broker)}/metrics`)).text();
}

export async function scrape(broker: BrokerProcess): Promise<Record<string, number>> {
  return parseMetrics(await scrapeText(broker));
}

export async function commit(broker: BrokerProcess, groupId: string, name: string, committedOffset: number) {
  const topics = [{ name, partitions: [{ partitionIndex: 0, committedOffset }] }];
  await until('the commit', async () => {
    await broker.send(FindCoordinator, 3, { key: groupId });
    return (await broker.send(OffsetCommit, 8, { groupId, topics })).topics[0].partitions[0].errorCode === 0;
  });
}
