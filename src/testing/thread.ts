// The entry point of the thread that `startTestBroker` and `startTestCluster` start.
import { optional, textOf } from '../library/arguments.ts';
import type { Launch } from '../library/broker.ts';
import { prepare } from '../library/embedded.ts';
import { serveCalls } from '../platform/threads/serve-calls.ts';
import { control } from './controls.ts';
import { Rig } from './rig.ts';
import { brokerCountOf, namesDirectory } from './settings.ts';
import { readTopicSpecs } from './topics.ts';

let rig: Rig | undefined;

type Start = Launch & { temporaryPath: string; topics: unknown; from: unknown; brokers: unknown };

async function start({ config, logs, temporaryPath, topics, from, brokers }: Start) {
  const embedding = prepare({ logs, config: { listeners: 'PLAINTEXT://127.0.0.1:0', ...config } });
  // `koffi` keeps some memory for each thread that has loaded it. Only a directory that Kafka might open needs its
  // lock.
  if (!namesDirectory(embedding.settings)) process.env.KLAMM_PORTABLE = '1';
  rig = new Rig({
    ...embedding,
    temporaryPath,
    topics: readTopicSpecs(topics),
    from: from === undefined ? undefined : textOf('from', from),
    brokerCount: optional(brokers, brokerCountOf),
  });
  await rig.start();
  return { ...rig.addresses, brokers: rig.whereabouts };
}

serveCalls((name, input, records) => {
  // The first call starts the rig. A later `start` is the control for one broker.
  if (!rig) return start(input as Start);
  return name === 'close' ? rig.close() : control(rig, name, records ? { ...(input as object), records } : input);
});
