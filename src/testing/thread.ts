// The entry point of the thread that `startTestBroker` starts.
import { textOf } from '../library/arguments.ts';
import type { Launch } from '../library/broker.ts';
import { addressesOf, prepare } from '../library/embedded.ts';
import { serveCalls } from '../platform/threads/serve-calls.ts';
import { control } from './controls.ts';
import { namesDirectory, Rig } from './rig.ts';
import { readTopicSpecs } from './topics.ts';

let rig: Rig;

type Start = Launch & { temporaryPath: string; topics: unknown; from: unknown };

async function start({ config, logs, temporaryPath, topics, from }: Start) {
  const embedding = prepare({ logs, config: { listeners: 'PLAINTEXT://127.0.0.1:0', ...config } });
  // `koffi` keeps some memory for each thread that has loaded it. Only a directory that Kafka might open needs its
  // lock.
  if (!namesDirectory(embedding.settings)) process.env.KLAMM_PORTABLE = '1';
  rig = new Rig({
    ...embedding,
    temporaryPath,
    topics: readTopicSpecs(topics),
    from: from === undefined ? undefined : textOf('from', from),
  });
  const started = await rig.start();
  return { ...addressesOf(started, rig.settings), directory: started.directory };
}

serveCalls((name, input) => {
  if (name === 'start') return start(input as Start);
  return name === 'close' ? rig.close() : control(rig, name, input);
});
